#include "client/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/formats/formats.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

constexpr char kDescription[] =
    R"(Reduces the tensors of a .safetensors, .npy, .npz or JSON file on a tdreduce server.

  tdreduce OP[,OP...] [FILE]   reduce each tensor, with one upload for all the ops
  tdreduce describe [FILE]     count, mean, std, min, max and non-finite count of each tensor
  tdreduce info                the server's devices and limits

Ops: sum, mean, var, std, prod, amin (min), amax (max), argmin, argmax, norm, logsumexp,
     all, any, count, count_nonzero, count_nonfinite
)";

constexpr char kFooter[] = R"(Examples:
  tdreduce describe model.safetensors
  tdreduce var,mean batch.npz --dim 0 --output stats.safetensors
  tdreduce norm model.safetensors --select '*.weight' --across-leaves
  tdreduce mean rollout.json --batch-dims 2 --dim feature --skip-nan
  echo '[[1, 2], [3, 4]]' | tdreduce sum --dim -1 --json

Environment:
  TDREDUCE_SERVER and TDREDUCE_TOKEN stand in for --server and the contents of --token-file.

Exit codes:
  0 done, 1 internal error, 2 bad arguments, 3 bad input file, 4 refused by the server,
  5 server unreachable or overloaded, 6 timed out, 7 token refused, 8 output not written)";

// Options are grouped by the commands that take them.
constexpr char kReduceGroup[] = "For ops";
constexpr char kFileGroup[] = "For ops and describe";
constexpr char kServerGroup[] = "Connection";

// What has to be checked or combined before it can go into Arguments.
struct RawArguments {
  std::string command;
  std::vector<std::string> dims;
  std::vector<std::string> leaf_dims;
  std::optional<std::string> dtype;
  std::string device = "auto";
  std::optional<double> timeout_seconds;
  Reduction reduction;  // What all ops share.
};

void DeclareReduceOptions(CLI::App& app, RawArguments& raw, Arguments& arguments) {
  app.option_defaults()->group(kReduceGroup);
  Reduction& reduction = raw.reduction;
  CLI::Option* dims =
      app.add_option("-d,--dim,--axis", raw.dims,
                     "Dims to reduce, such as 0 or 0,-1; or all (default), batch, feature, none")
          ->type_name("DIMS")
          ->allow_extra_args(false);
  app.add_option("--leaf-dim", raw.leaf_dims, "Each tensor's own dims, even with --batch-dims")
      ->type_name("DIMS")
      ->allow_extra_args(false)
      ->excludes(dims);
  app.add_option("--batch-dims", arguments.input.batch_dims,
                 "The first N dims of every tensor are the batch, which --dim then refers to")
      ->type_name("N");
  app.add_flag("--keepdim,--keepdims", reduction.keepdim, "Keep reduced dims, with size 1");
  app.add_flag("--across-leaves", reduction.across_leaves, "Reduce all tensors together into one");
  app.add_option("--p", reduction.p, "The order of norm, such as 1 or inf (default 2)");
  app.add_option("--dtype", raw.dtype, "The dtype of the results, such as float64");
  app.add_option("--key-prefix", reduction.key_prefix, "Put before every key of the results");
  app.add_option("--key-suffix", reduction.key_suffix, "Put after every key of the results");
  CLI::Option* validate = app.add_flag("--validate-only", arguments.call.validate_only,
                                       "Upload no elements; show result shapes and the workspace");
  app.add_option("-o,--output", arguments.output_file,
                 "Write the results to a .safetensors, .npz, .npy or .json file")
      ->type_name("FILE")
      ->excludes(validate)
      ->excludes("--json");
}

void DeclareFileOptions(CLI::App& app, RawArguments& raw, InputArguments& input) {
  app.option_defaults()->group(kFileGroup);
  app.add_option("--select", input.select,
                 "Only this key, such as obs.pixels, obs or '*.bias'; may be repeated")
      ->type_name("KEY")
      ->allow_extra_args(false);
  app.add_option("--exclude", input.exclude, "Not this key; may be repeated")
      ->type_name("KEY")
      ->allow_extra_args(false);
  app.add_flag("--skip-nan", raw.reduction.skip_nan, "Leave out NaN, and JSON's null");
  app.add_option("--correction,--ddof", raw.reduction.correction,
                 "var and std divide by N minus this (default 1)");
  app.add_option("--device", raw.device, "auto (default), cpu or cuda");
}

void DeclareServerOptions(CLI::App& app, RawArguments& raw, ConnectionArguments& connection) {
  app.option_defaults()->group(kServerGroup);
  app.add_option("-s,--server", connection.server, "Default 127.0.0.1:50051")
      ->type_name("HOST:PORT");
  app.add_option("--timeout", raw.timeout_seconds, "For the call with its retries (default none)")
      ->type_name("SECONDS");
  app.add_option("--retries", connection.options.retries,
                 "If the server is unreachable or overloaded (default 3)")
      ->type_name("N");
  app.add_flag("--tls", connection.tls, "Use TLS; implied by the three options below");
  app.add_option("--tls-ca", connection.tls_ca_file, "Trust this authority, not the system's")
      ->type_name("FILE");
  app.add_option("--tls-cert", connection.tls_cert_file, "The client's certificate")
      ->type_name("FILE");
  app.add_option("--tls-key", connection.tls_key_file, "The certificate's key")->type_name("FILE");
  app.add_option("--token-file", connection.token_file, "Holds the bearer token")
      ->type_name("FILE");
}

absl::Status CheckOptionsApply(const CLI::App& app, Command command, const std::string& name) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string& group = option->get_group();
    const bool applies = group == kReduceGroup ? command == Command::kReduce
                         : group == kFileGroup || option->get_name() == "FILE"
                             ? command != Command::kInfo
                             : true;
    if (option->count() > 0 && !applies) return Invalid(name, " takes no ", option->get_name());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> ParseDims(const std::string& list) {
  std::vector<int64_t> dims;
  for (const absl::string_view word : absl::StrSplit(list, ',')) {
    if (!absl::SimpleAtoi(word, &dims.emplace_back())) {
      return Invalid(Quote(list), " is not a list of dims such as 0,2; --dim also takes one of ",
                     "all, batch, feature and none");
    }
  }
  return dims;
}

absl::StatusOr<Axes> ParseAxes(const RawArguments& raw, bool has_batch) {
  const bool of_leaves = !raw.leaf_dims.empty();
  const std::string list = absl::StrJoin(of_leaves ? raw.leaf_dims : raw.dims, ",");
  if (!of_leaves) {
    if (raw.dims.empty() || list == "all") return Scope::kAll;
    if (list == "none") return Scope::kNone;
    if (list == "batch" || list == "feature") {
      if (!has_batch) return Invalid("--dim ", list, " needs --batch-dims");
      return list == "batch" ? Scope::kBatch : Scope::kFeature;
    }
  }
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<int64_t> dims, ParseDims(list));
  if (has_batch && !of_leaves) return Dims{std::move(dims)};
  return LeafDims{std::move(dims)};
}

// One reduction for each name, with those of the shared options that its op takes.
absl::StatusOr<std::vector<Reduction>> ParseOps(const std::string& names, const Reduction& shared) {
  std::vector<Reduction> reductions;
  for (const absl::string_view word : absl::StrSplit(names, ',')) {
    const std::string name(word);
    const std::optional<Op> op = ParseOp(name == "min" || name == "max" ? "a" + name : name);
    if (!op) return Invalid("unknown op or command ", Quote(name));
    if (std::ranges::count(reductions, name, &Reduction::name) > 0) {
      return Invalid(name, " is given twice");
    }
    Reduction& reduction = reductions.emplace_back(shared);
    reduction.op = *op;
    reduction.name = name;
    if (op != Op::kVar && op != Op::kStd) reduction.correction.reset();
    if (op != Op::kNorm) reduction.p.reset();
  }
  const auto none_has = [&](std::optional<double> Reduction::*option) {
    return std::ranges::none_of(reductions, [&](const Reduction& r) { return !!(r.*option); });
  };
  if (shared.correction && none_has(&Reduction::correction)) {
    return Invalid("--correction applies only to var and std");
  }
  if (shared.p && none_has(&Reduction::p)) return Invalid("--p applies only to norm");
  return reductions;
}

absl::StatusOr<std::vector<Reduction>> ParseReductions(const RawArguments& raw, bool has_batch) {
  Reduction shared = raw.reduction;
  TDREDUCE_ASSIGN_OR_RETURN(shared.axes, ParseAxes(raw, has_batch));
  if (raw.dtype) shared.output_dtype = ParseDType(*raw.dtype);
  if (raw.dtype && !shared.output_dtype) {
    const auto name = [](std::string* out, DType dtype) { out->append(DTypeName(dtype)); };
    return Invalid("unknown --dtype ", Quote(*raw.dtype), "; expected one of ",
                   absl::StrJoin(kAllDTypes, ", ", name));
  }
  return ParseOps(raw.command, shared);
}

std::vector<Reduction> DescribeReductions(const Reduction& shared) {
  // In float64, since half precision would leave three digits.
  return {{.op = Op::kCount, .skip_nan = shared.skip_nan},
          {.op = Op::kMean, .skip_nan = shared.skip_nan, .output_dtype = DType::kFloat64},
          {.op = Op::kStd,
           .skip_nan = shared.skip_nan,
           .correction = shared.correction,
           .output_dtype = DType::kFloat64},
          {.op = Op::kAmin, .skip_nan = shared.skip_nan, .name = "min"},
          {.op = Op::kAmax, .skip_nan = shared.skip_nan, .name = "max"},
          {.op = Op::kCountNonfinite, .name = "nonfinite"}};
}

absl::Status Complete(const RawArguments& raw, Arguments& arguments) {
  if (const std::optional<double> seconds = raw.timeout_seconds) {
    if (!(*seconds > 0)) return Invalid("--timeout is ", *seconds, "; expected more than 0");
    arguments.connection.options.timeout = absl::Seconds(*seconds);
  }
  if (raw.device == "cpu" || raw.device == "cuda") {
    arguments.call.device = raw.device == "cpu" ? Device::kCpu : Device::kCuda;
  } else if (raw.device != "auto") {
    return Invalid("unknown --device ", Quote(raw.device), "; expected auto, cpu or cuda");
  }
  const std::optional<int> batch_dims = arguments.input.batch_dims;
  if (batch_dims && (*batch_dims < 0 || *batch_dims > kMaxRank)) {
    return Invalid("--batch-dims is ", *batch_dims, "; expected 0 to ", kMaxRank);
  }
  if (arguments.command == Command::kDescribe) {
    arguments.reductions = DescribeReductions(raw.reduction);
  } else if (arguments.command == Command::kReduce) {
    TDREDUCE_ASSIGN_OR_RETURN(arguments.reductions, ParseReductions(raw, batch_dims.has_value()));
  }
  return absl::OkStatus();
}

void ReadEnvironment(const char* name, std::string& value) {
  const char* text = std::getenv(name);
  if (text != nullptr && *text != '\0') value = text;
}

}  // namespace

absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv) {
  Arguments arguments;
  ReadEnvironment("TDREDUCE_SERVER", arguments.connection.server);
  ReadEnvironment("TDREDUCE_TOKEN", arguments.connection.options.token);

  RawArguments raw;
  CLI::App app(kDescription, "tdreduce");
  app.footer(kFooter);
  app.set_version_flag("--version", "tdreduce " TDREDUCE_VERSION);
  app.add_option("COMMAND", raw.command, "Ops joined by commas, describe or info")->required();
  app.add_option("FILE", arguments.input.file, "Standard input if left out or -");
  app.add_flag("--json", arguments.json, "Print JSON in full, not a table");
  DeclareReduceOptions(app, raw, arguments);
  DeclareFileOptions(app, raw, arguments.input);
  DeclareServerOptions(app, raw, arguments.connection);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Arguments{.text = app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Arguments{.text = absl::StrCat(version.what(), "\n")};
  } catch (const CLI::ParseError& error) {
    return Invalid(error.what());
  }

  arguments.command = raw.command == "describe" ? Command::kDescribe
                      : raw.command == "info"   ? Command::kInfo
                                                : Command::kReduce;
  TDREDUCE_RETURN_IF_ERROR(CheckOptionsApply(app, arguments.command, raw.command));
  if (app.count("--output") > 0 && !FormatOfName(arguments.output_file)) {
    return Invalid("--output must end in .safetensors, .npz, .npy or .json");
  }
  TDREDUCE_RETURN_IF_ERROR(Complete(raw, arguments));
  return arguments;
}

}  // namespace tdreduce::cli
