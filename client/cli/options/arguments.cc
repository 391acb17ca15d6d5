#include "client/cli/options/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdlib>

#include "client/cli/options/checkpoints.h"
#include "client/cli/options/help.h"
#include "client/cli/options/numbers.h"
#include "client/cli/options/operations.h"
#include "engine/formats/formats.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

using enum Command;

// Options are grouped by the commands that take them.
struct Group {
  template <class... Commands>
  constexpr explicit Group(const char* title, Commands... members)
      : title(title), commands(((1U << static_cast<unsigned>(members)) | ...)) {}

  bool Has(Command command) const { return (commands >> static_cast<unsigned>(command) & 1) != 0; }

  const char* title;
  unsigned commands;
};

constexpr Group kFile("For all but merge and info", kReduce, kSegmentReduce, kScatterReduce,
                      kDescribe, kDiff, kAverage);
constexpr Group kResults("For ops, segment_reduce, scatter_reduce and merge", kReduce,
                         kSegmentReduce, kScatterReduce, kMerge);
constexpr Group kSaved("For all but describe, diff and info", kReduce, kSegmentReduce,
                       kScatterReduce, kMerge, kAverage);
constexpr Group kListed("For describe and diff", kDescribe, kDiff);
constexpr Group kDescribed("For describe", kDescribe);
constexpr Group kDistributions("For ops and describe", kReduce, kDescribe);
constexpr Group kCompared("For diff", kDiff);
constexpr Group kWeighted("For ops, segment_reduce and average", kReduce, kSegmentReduce, kAverage);
constexpr Group kStatistics("For ops, segment_reduce and describe", kReduce, kSegmentReduce,
                            kDescribe);
constexpr Group kReductions("For ops and segment_reduce", kReduce, kSegmentReduce);
constexpr Group kFilled("For ops, segment_reduce and merge", kReduce, kSegmentReduce, kMerge);
constexpr Group kOps("For ops", kReduce);
constexpr Group kIndexed("For segment_reduce and scatter_reduce", kSegmentReduce, kScatterReduce);
constexpr Group kSegments("For segment_reduce", kSegmentReduce);
constexpr Group kScatter("For scatter_reduce", kScatterReduce);
constexpr std::array kGroups = {kFile,   kResults,  kStatistics, kReductions, kFilled,
                                kOps,    kIndexed,  kSegments,   kScatter,    kSaved,
                                kListed, kCompared, kWeighted,   kDescribed,  kDistributions};

constexpr char kLocalOptions[] =
    "In this process (the default, but for info or with $TDREDUCE_SERVER)";
constexpr char kConnectionOptions[] = "On a server (any of these calls one)";

// What has to be checked or combined before it can go into Arguments.
struct RawArguments {
  std::string command;
  std::string device = "auto";
  std::optional<std::string> orient;
  std::optional<std::string> sort;
  std::optional<double> timeout_seconds;
  std::optional<double> ping_seconds;
  std::optional<int> threads;
  std::optional<int> max_memory_mb;
  OperationOptions operations;
};

// An option that may be repeated, with one word each time.
CLI::Option* AddList(CLI::App& app, const char* name, const char* type,
                     std::vector<std::string>& words, const std::string& help) {
  return app.add_option(name, words, help)->type_name(type)->allow_extra_args(false);
}

template <class Number>
Number NumberIn(const Number&);
template <class Number>
Number NumberIn(const std::optional<Number>&);

// CLI11's own conversion takes 010 for 8. `target` is a number or an optional one.
template <class Target>
CLI::Option* AddNumber(CLI::App& app, const std::string& name, const char* type, Target& target,
                       const std::string& help) {
  using Number = decltype(NumberIn(target));
  const auto parse = [&target, name = name.substr(0, name.find(','))](const std::string& text) {
    if (const std::optional<Number> number = ParseNumber<Number>(text)) {
      target = *number;  // NOLINT(bugprone-optional-value-conversion): it may be a plain number.
    } else if (!text.empty()) {  // An empty value has a message of its own.
      throw CLI::ValidationError(absl::StrCat(name, " is ", Quote(text), "; expected a ",
                                              std::is_integral_v<Number> ? "whole " : "",
                                              "decimal number that is not too large"));
    }
  };
  return app.add_option_function<std::string>(name, parse, help)->type_name(type);
}

// Adds --NAME and --no-NAME. CLI11 would take `target` itself for a counter, and set it to 0.
void AddSwitch(CLI::App& app, const std::string& name, std::optional<bool>& target,
               const std::string& help) {
  app.add_flag_function(
      absl::StrCat("--", name, ",!--no-", name), [&target](int64_t count) { target = count > 0; },
      help);
}

void AddOperand(CLI::App& app, const std::string& name, OperandArguments& operand,
                const std::string& help) {
  app.add_option(name, operand.key, help)->type_name("KEY");
  app.add_option(name + "-file", operand.file, "The same from this file: all of it, or that KEY")
      ->type_name("FILE");
}

void DeclareFileOptions(CLI::App& app, RawArguments& raw, Arguments& arguments) {
  app.option_defaults()->group(kFile.title);
  AddList(app, "--select", "KEY", arguments.input.select,
          "Only this key, such as obs.pixels, obs or '*.bias'; may be repeated");
  AddList(app, "--exclude", "KEY", arguments.input.exclude, "Not this key; may be repeated");
  app.add_option("--orient", raw.orient,
                 "For JSON objects of objects: columns or index, as in pandas, or keys");
  app.add_option("--device", raw.device, "auto (default), cpu or cuda");

  app.option_defaults()->group(kResults.title);
  AddList(app, "-d,--dim,--axis", "DIMS", raw.operations.dims,
          "Such as 0 or 0,-1; or all (default), batch, feature, none; or dim names. With an index, "
          "or for merge: one (default 0)");
  CLI::Option* validate = app.add_flag("--validate-only", arguments.call.validate_only,
                                       "Compute nothing; show result shapes and the workspace");
  app.add_option("-o,--output", arguments.output_file,
                 "Write the results to a file (" + formats::AllExtensions() +
                     "), or a partial result to a .partial file")
      ->type_name("FILE")
      ->group(kSaved.title)
      ->excludes(validate)
      ->excludes("--json");
}

void DeclareReductionOptions(CLI::App& app, OperationOptions& typed, InputArguments& input) {
  Reduction& shared = typed.shared;
  app.option_defaults()->group(kStatistics.title);
  app.add_flag_callback(
      "--stack", [&] { input.joining = Joining::kStack; },
      "Join the files along a new first dim, as to average checkpoints");
  app.add_flag_callback(
         "--concat", [&] { input.joining = Joining::kConcat; },
         "Join the files along the first dim of each tensor")
      ->excludes("--stack");
  app.add_flag("--skip-nan", shared.skip_nan, "Leave out NaN, and JSON's null");
  AddNumber(app, "--correction,--ddof", "C", shared.correction,
            OpsThatTake(OpInfo::kCorrection) + " divide by N minus this (default 1)");

  app.option_defaults()->group(kReductions.title);
  AddNumber(app, "--batch-dims", "N", input.batch_dims,
            "The first N dims of every tensor are the batch, which --dim then refers to");
  AddList(app, "--leaf-dim", "DIMS", typed.leaf_dims,
          "Each tensor's own dims, even with --batch-dims")
      ->excludes("--dim");
  AddOperand(app, "--mask", input.mask, "Leave out the elements where this tensor is false or 0");
  AddOperand(app, "--weights", input.weights,
             "How often each element counts in " + OpsThatTake(OpInfo::kWeights) +
                 ". For average: a number for each FILE, such as 1,3");
  app.get_option("--weights")->group(kWeighted.title);
  app.add_option("--ignore-weights", typed.ignore_weights, "Run these ops without the weights")
      ->type_name("OPS");
  app.add_option("--fill-value", typed.fill_value, "The result where no element is left")
      ->type_name("V")
      ->group(kFilled.title);
  AddNumber(app, "--p", "P", shared.p, "The order of norm, such as 1 or inf (default 2)");
  AddSwitch(app, "bias", shared.bias,
            "Whether " + OpsThatTake(OpInfo::kBias) + " keep a sample's bias (default: yes)");
  AddSwitch(app, "fisher", shared.fisher,
            "Whether " + OpsThatTake(OpInfo::kFisher) + " has 3 taken off (default: yes)");
  app.add_option("--dtype", typed.dtype, "The dtype of the results, such as float64");
  app.add_option("--key-prefix", shared.key_prefix, "Put before every key of the results");
  app.add_option("--key-suffix", shared.key_suffix, "Put after every key of the results");

  app.option_defaults()->group(kOps.title);
  app.add_flag("--keepdim,--keepdims", shared.keepdim, "Keep reduced dims, with size 1");
  app.add_flag("--across-leaves", shared.across_leaves, "Reduce all tensors together into one");
  CLI::Option* depth = AddNumber(app, "--group-depth", "N", typed.group_depth,
                                 "Reduce together the tensors whose first N keys agree");
  app.add_option("--group-separator", typed.group_separator,
                 "Where --group-depth splits flat keys (default .)")
      ->needs(depth);
  AddList(app, "--q,--quantiles", "LIST", typed.quantiles,
          "For " + OpsThatTake(OpInfo::kQ) + " and describe, such as 0.9 or 0.25,0.5,0.75")
      ->group(kStatistics.title);
  app.add_option("--bins", typed.bins,
                 "For histogram: how many (default 10), or edges such as 0,1,10")
      ->type_name("N|LIST")
      ->group(kDistributions.title);
  app.add_option("--range", typed.range, "What equal bins span (default: each tensor's own range)")
      ->type_name("LOW,HIGH");
  AddNumber(app, "--k", "K", shared.k, "How many elements " + OpsThatTake(OpInfo::kK) + " give");
  app.add_flag_function(
      "--largest,!--smallest", [&shared](int64_t count) { shared.largest = count > 0; },
      "Which end they take (default: largest)");
  app.add_option("--interpolation", typed.interpolation,
                 "For " + OpsThatTake(OpInfo::kInterpolation) +
                     ": linear (default), lower, higher, nearest, midpoint or inverted_cdf")
      ->group(kReductions.title);
  app.add_flag("--approx", shared.approx,
               "For " + OpsThatTake(OpInfo::kApprox) + ": estimate in one pass, and mergeably");
  app.add_flag("--reverse", shared.reverse, "For running ops: from the last element to the first");
  AddNumber(app, "--discount", "GAMMA", shared.discount,
            "For " + OpsThatTake(OpInfo::kDiscount) + ": multiply by this, 0 to 1, at each step");
  AddOperand(app, "--reset", input.reset, "For running ops: start over where this is true or 1");
}

void DeclareIndexOptions(CLI::App& app, OperationOptions& typed, Arguments& arguments) {
  app.option_defaults()->group(kIndexed.title);
  AddOperand(app, "--index", arguments.input.index, "The integer tensor that names destinations");
  app.add_option("--reduce", typed.ops,
                 "Default sum. Segments: any but histograms, top-k and the running ops. "
                 "Scatter: " +
                     OpsThatTake(OpInfo::kScatter, "or"))
      ->type_name("OPS");

  app.option_defaults()->group(kSegments.title);
  AddNumber(app, "--num-segments", "N", arguments.segments.num_segments,
            "Default: the largest index plus 1");
  AddOperand(app, "--offsets", typed.offsets,
             "In the place of --index: where each segment begins, and then the number of rows");
  AddOperand(app, "--by", typed.by,
             "For groupby, in the place of --index: the key of each row, a number, date or text");

  app.option_defaults()->group(kScatter.title);
  AddOperand(app, "--src", arguments.input.src, "The values to fold into the input");
  app.add_flag("--exclude-self", arguments.scatter.exclude_self,
               "A cell that receives something leaves its own value out");
  app.add_option("--index-shape", typed.index_shape,
                 "Repeat the index's dims of size 1 to fill this shape")
      ->type_name("SIZES");
}

void DeclareListingOptions(CLI::App& app, RawArguments& raw, Arguments& arguments) {
  app.option_defaults()->group(kListed.title);
  CLI::Option* sort = app.add_option("--sort", raw.sort, "Order the rows by this column");
  sort->type_name("COLUMN");
  app.add_flag("--descending", arguments.descending, "The greatest first")->needs(sort);

  app.option_defaults()->group(kDescribed.title);
  app.add_flag("--zeros", raw.operations.zeros, "Count the elements that are 0");
  app.add_flag("--histogram", raw.operations.histogram,
               "Draw the finite elements of each tensor, in 16 bins or those of --bins");

  app.option_defaults()->group(kCompared.title);
  AddNumber(app, "--atol", "X", arguments.tolerance.absolute,
            "A tensor passes if its max_abs is at most this (default 0)");
  AddNumber(app, "--rtol", "X", arguments.tolerance.relative,
            "Or if its relative_norm is at most this (default 0)");
}

void DeclareLocalOptions(CLI::App& app, RawArguments& raw) {
  app.option_defaults()->group(kLocalOptions);
  app.add_flag("--local")->description("Call no server; implied by the two options below");
  AddNumber(app, "--threads", "N", raw.threads, "Default: as many as the CPU quota allows");
  AddNumber(app, "--max-memory-mb", "N", raw.max_memory_mb,
            "For the workspace and the results (default: half the machine's memory at most)");
}

void DeclareServerOptions(CLI::App& app, RawArguments& raw, ConnectionArguments& connection) {
  app.option_defaults()->group(kConnectionOptions);
  app.add_option("-s,--server", connection.server, "Default 127.0.0.1:50051")
      ->type_name("HOST:PORT");
  AddNumber(app, "--timeout", "SECONDS", raw.timeout_seconds,
            "For the call with its retries (default none)");
  AddNumber(app, "--retries", "N", connection.options.retries,
            "If the server is unreachable or overloaded (default 4)");
  AddNumber(app, "--ping-interval", "SECONDS", raw.ping_seconds,
            "Between checks that the server is alive during a call (default 10, at least 5)");
  app.add_flag("--tls", connection.tls, "Use TLS; implied by the three options below");
  app.add_option("--tls-ca", connection.tls_ca_file, "Trust this authority, not the system's")
      ->type_name("FILE");
  app.add_option("--tls-cert", connection.tls_cert_file, "The client's certificate")
      ->type_name("FILE");
  app.add_option("--tls-key", connection.tls_key_file, "The certificate's key")->type_name("FILE");
  app.add_option("--token-file", connection.token_file, "Holds the bearer token")
      ->type_name("FILE");
  app.add_flag("--allow-insecure-token", connection.options.allow_insecure_token,
               "Send the token to another machine without TLS");
  // Declared only to be refused, since an unknown option would be repeated in the message.
  app.add_option("--token")->group("");
}

absl::StatusOr<Command> CommandNamed(const std::string& name) {
  std::vector<std::string> names;
  for (const auto& [known, command] :
       {std::pair("segment_reduce", kSegmentReduce), std::pair("groupby", kSegmentReduce),
        std::pair("scatter_reduce", kScatterReduce), std::pair("merge", kMerge),
        std::pair("describe", kDescribe), std::pair("diff", kDiff), std::pair("average", kAverage),
        std::pair("info", kInfo)}) {
    if (name == known) return command;
    names.emplace_back(known);
  }
  TDREDUCE_RETURN_IF_ERROR(CheckOpNames(name, names));
  return kReduce;
}

absl::Status CheckOptionsApply(const CLI::App& app, Command command, const std::string& name) {
  if (command == kInfo && app.count("FILE") > 0) return Invalid("info takes no FILE");
  if (command == kScatterReduce && app.count("FILE") > 1) return Invalid(name, " takes one FILE");
  for (const CLI::Option* option : app.get_options()) {
    const auto* group = std::ranges::find(kGroups, option->get_group(), &Group::title);
    if (option->count() > 0 && group != kGroups.end() && !group->Has(command)) {
      return Invalid(name, " takes no ", option->get_name());
    }
  }
  return absl::OkStatus();
}

absl::Status CheckMayNameFiles(const Arguments& arguments, const std::string& name) {
  if (!kStatistics.Has(arguments.command) && !kScatter.Has(arguments.command)) {
    return Invalid(name, " takes no --on-server");
  }
  const std::vector<std::string>& files = arguments.input.files;
  if (!files.empty() && std::ranges::count(files, "-") == 0) return absl::OkStatus();
  return Invalid("--on-server needs a FILE, and cannot read standard input");
}

// An empty word is what an unset variable of the shell leaves. It must not pass for a default,
// which for --tls-ca is no TLS.
absl::Status CheckNoneIsEmpty(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    const bool is_part_of_a_key = option->get_type_name() == "KEY" || name.starts_with("--key-") ||
                                  name == "--group-separator";
    if (!is_part_of_a_key && std::ranges::count(option->results(), "") > 0) {
      return Invalid(name, " is empty");
    }
  }
  return absl::OkStatus();
}

Combining CombiningOf(const std::vector<Reduction>& reductions) {
  for (const Reduction& reduction : reductions) {
    const auto* scope = std::get_if<Scope>(&reduction.axes);
    if (scope == nullptr || !reduction.across_leaves) continue;
    if (*scope == Scope::kNone) return Combining::kElementwise;
    return reduction.group_depth > 0 ? Combining::kGroups : Combining::kAll;
  }
  return Combining::kNothing;
}

absl::StatusOr<formats::Orient> ChooseOrient(const std::optional<std::string>& name,
                                             const Arguments& arguments) {
  if (name == "columns") return formats::Orient::kColumns;
  if (name == "index") return formats::Orient::kIndex;
  if (name == "keys") return formats::Orient::kKeys;
  if (name) return Invalid("unknown --orient ", Quote(*name), "; expected columns, index or keys");
  // Only these commands do more with a dict of single numbers than to repeat it.
  const auto suits_scalars = [](const Reduction& reduction) {
    const auto* scope = std::get_if<Scope>(&reduction.axes);
    return scope != nullptr && (*scope == Scope::kNone || reduction.across_leaves);
  };
  return arguments.input.joining == Joining::kStack || arguments.command == kDiff ||
                 std::ranges::any_of(arguments.reductions, suits_scalars)
             ? formats::Orient::kDetectOrKeys
             : formats::Orient::kDetect;
}

absl::Status Complete(const RawArguments& raw, Arguments& arguments) {
  if (const std::optional<double> seconds = raw.timeout_seconds) {
    if (!(*seconds > 0)) return Invalid("--timeout is ", *seconds, "; expected more than 0");
    arguments.connection.options.timeout = absl::Seconds(*seconds);
  }
  if (const std::optional<double> seconds = raw.ping_seconds) {
    if (!(*seconds > 0)) return Invalid("--ping-interval is ", *seconds, "; expected at least 5");
    arguments.connection.options.ping_interval = absl::Seconds(*seconds);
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
  if (arguments.command == kScatterReduce && !arguments.input.src.given()) {
    return Invalid("scatter_reduce needs --src or --src-file");
  }
  TDREDUCE_RETURN_IF_ERROR(ParseOperations(raw.operations, arguments));
  TDREDUCE_RETURN_IF_ERROR(ParseCheckpointOptions(raw.sort, arguments));
  arguments.input.combining = CombiningOf(arguments.reductions);
  TDREDUCE_ASSIGN_OR_RETURN(arguments.input.orient, ChooseOrient(raw.orient, arguments));
  return absl::OkStatus();
}

// An empty variable counts as unset.
std::optional<std::string> FromEnvironment(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? std::optional<std::string>(text) : std::nullopt;
}

// The name of an option of the group that was given, other than `but`. Empty if there is none.
std::string GivenOf(const CLI::App& app, const char* group, const std::string& but = {}) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    if (option->count() > 0 && option->get_group() == group && name != but) return name;
  }
  return {};
}

// Options come before the environment. `info` asks a server by default, since health checks run it.
absl::Status ChooseWhereToCompute(const CLI::App& app, const RawArguments& raw,
                                  Arguments& arguments) {
  if (const std::string local = GivenOf(app, kLocalOptions); !local.empty()) {
    const std::string remote = GivenOf(app, kConnectionOptions, /*but=*/"--timeout");
    if (!remote.empty()) return Invalid(local, " computes in this process; leave out ", remote);
  } else if (arguments.command == kInfo || FromEnvironment("TDREDUCE_SERVER") ||
             !GivenOf(app, kConnectionOptions).empty()) {
    return absl::OkStatus();
  }
  if (raw.threads.value_or(1) < 1) {
    return Invalid("--threads is ", *raw.threads, "; expected at least 1");
  }
  if (raw.max_memory_mb.value_or(1) < 1) {
    return Invalid("--max-memory-mb is ", *raw.max_memory_mb, "; expected more than 0");
  }
  arguments.connection.local =
      LocalOptions{.threads = raw.threads.value_or(0),
                   .max_memory_bytes = int64_t{raw.max_memory_mb.value_or(0)} << 20,
                   .device = arguments.call.device,
                   .timeout = arguments.connection.options.timeout};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv) {
  Arguments arguments;
  ConnectionArguments& connection = arguments.connection;
  connection.server = FromEnvironment("TDREDUCE_SERVER").value_or(connection.server);
  connection.options.token = FromEnvironment("TDREDUCE_TOKEN").value_or("");

  RawArguments raw;
  CLI::App app(kDescription + OpsHelp(), "tdreduce");
  app.footer(kFooter);
#if CLI11_VERSION_MAJOR * 100 + CLI11_VERSION_MINOR >= 206
  app.get_formatter()->enable_footer_formatting(false);  // It would break the examples' lines.
#endif
  app.set_version_flag("--version", "tdreduce " TDREDUCE_VERSION);
  app.add_option("COMMAND", raw.command, "Ops joined by commas, or another command above")
      ->required();
  app.add_option("FILE", arguments.input.files,
                 "Files, folders or globs; standard input if left out or -");
  app.add_flag("--json", arguments.json, "Print JSON in full, not a table");
  DeclareFileOptions(app, raw, arguments);
  DeclareReductionOptions(app, raw.operations, arguments.input);
  DeclareIndexOptions(app, raw.operations, arguments);
  DeclareListingOptions(app, raw, arguments);
  DeclareLocalOptions(app, raw);
  DeclareServerOptions(app, raw, connection);
  app.add_flag("--on-server", arguments.input.on_server,
               "Every input FILE lies under the server's --data_root, so nothing is uploaded");
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Arguments{.text = app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Arguments{.text = absl::StrCat(version.what(), "\n")};
  } catch (const CLI::ParseError& error) {
    return Invalid(error.what());
  }

  TDREDUCE_RETURN_IF_ERROR(CheckNoneIsEmpty(app));
  if (app.count("--token") > 0) {
    return Invalid("other users can read a command line; use --token-file or $TDREDUCE_TOKEN");
  }
  TDREDUCE_ASSIGN_OR_RETURN(arguments.command, CommandNamed(raw.command));
  if (arguments.command == kReduce) raw.operations.ops = raw.command;
  TDREDUCE_RETURN_IF_ERROR(CheckOptionsApply(app, arguments.command, raw.command));
  if (arguments.input.on_server)
    TDREDUCE_RETURN_IF_ERROR(CheckMayNameFiles(arguments, raw.command));
  arguments.call.return_partial = IsPartialName(arguments.output_file);
  if (arguments.call.return_partial && arguments.command == kScatterReduce) {
    return Invalid("scatter_reduce has no partial results");
  }
  if (!arguments.output_file.empty() && !arguments.call.return_partial &&
      formats::FormatOfName(arguments.output_file) == nullptr) {
    return Invalid("--output must end in ", formats::AllExtensions(), " or .partial");
  }
  if (kIndexed.Has(arguments.command))
    TDREDUCE_RETURN_IF_ERROR(ChooseIndex(raw.command, raw.operations, arguments));
  TDREDUCE_RETURN_IF_ERROR(Complete(raw, arguments));
  TDREDUCE_RETURN_IF_ERROR(ChooseWhereToCompute(app, raw, arguments));
  return arguments;
}

}  // namespace tdreduce::cli
