#include "client/cli/commands/on_server.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"
#include "client/cpp/executor.h"
#include "engine/formats/formats.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

static_assert(static_cast<int>(Joining::kStack) == static_cast<int>(ServerPath::Joining::kStack));
static_assert(static_cast<int>(formats::Orient::kKeys) ==
              static_cast<int>(ServerPath::Orient::kKeys));

// The server's errors advise values of the message Files, which this spells as the CLI's options.
absl::Status InOwnTerms(const absl::Status& error) {
  return {error.code(),
          absl::StrReplaceAll(error.message(), {{"JOINING_STACK", "--stack"},
                                                {"JOINING_CONCAT", "--concat"},
                                                {"ORIENT_COLUMNS", "--orient columns"},
                                                {"ORIENT_INDEX", "--orient index"},
                                                {"ORIENT_KEYS", "--orient keys"}})};
}

ServerPath PathOfInput(const InputArguments& arguments) {
  ServerPath path{.paths = arguments.files,
                  .select = arguments.select,
                  .exclude = arguments.exclude,
                  .joining = static_cast<ServerPath::Joining>(arguments.joining),
                  .batch_dims = arguments.batch_dims,
                  .skip_unreadable = arguments.skip_unsupported};
  if (!IsDetected(arguments.orient))
    path.orient = static_cast<ServerPath::Orient>(arguments.orient);
  for (const std::string& key : DatasetOptionsOf(arguments).operand_keys) {
    if (std::ranges::count(arguments.select, key) == 0) path.exclude.push_back(key);
  }
  return path;
}

// An operand that is a whole file gets the input's --select and --exclude.
std::optional<ServerPath> PathOfOperand(const OperandArguments& at, const ServerPath& input) {
  if (!at.given()) return std::nullopt;
  ServerPath path{.paths = at.file ? std::vector{*at.file} : input.paths, .orient = input.orient};
  if (!at.file) path.joining = input.joining;
  if (at.key) {
    path.key = {*at.key};
  } else {
    path.select = input.select;
    path.exclude = input.exclude;
  }
  return path;
}

// Adds the numbers of the entries of `whole` that `part` lacks. A null `part` only counts.
void FindOmitted(const Value& whole, const Value* part, int64_t& next,
                 std::vector<int64_t>& omitted) {
  const auto* dict = std::get_if<TensorDict>(&whole);
  if (dict == nullptr) return;
  std::span<const Entry> left;
  if (part != nullptr) left = std::get<TensorDict>(*part).entries;
  for (const Entry& entry : dict->entries) {
    const bool is_kept = !left.empty() && left.front().key == entry.key;
    if (!is_kept && part != nullptr) omitted.push_back(next);
    FindOmitted(entry.value, is_kept ? &left.front().value : nullptr, ++next, omitted);
    if (is_kept) left = left.subspan(1);
  }
}

// Whole numbers in JSON are read as integers, whose mean a scatter rounds down.
absl::Status CheckKeepsFractions(const Arguments& arguments, const Value& input) {
  const std::string& file = arguments.input.files.front();
  const formats::Format* const format = formats::FormatOfName(file);
  bool has_integers = false;
  ForEachLeaf(input, [&](const Tensor& leaf) { has_integers |= !IsFloat(leaf.dtype); });
  if (arguments.scatter.op != Op::kMean || !has_integers || format == nullptr || !format->is_text) {
    return absl::OkStatus();
  }
  return Invalid(file, ": with --on-server its whole numbers would round the mean; save floats");
}

}  // namespace

Outcome OpenOrInspect(const InputArguments& arguments, const Client& client, Input& input) {
  if (!arguments.on_server) {
    absl::StatusOr<Input> opened = OpenInput(arguments);
    if (!opened.ok()) return Failure(ExitCode::kBadInput, opened.status());
    input = *std::move(opened);
    return {};
  }
  ServerPath path = PathOfInput(arguments);
  const auto refuse = [](const absl::Status& error) {
    return absl::IsInvalidArgument(error) ? Failure(ExitCode::kBadInput, InOwnTerms(error))
                                          : CallFailure(error);
  };
  absl::StatusOr<FilesOutline> outline = client.InspectFiles(path);
  if (!outline.ok()) return refuse(outline.status());
  if (arguments.index_kind == IndexKind::kKeys) {
    ServerPath keys = PathOfOperand(arguments.index, path).value_or(path);
    keys.select = keys.exclude = {};
    keys.as_keys = true;
    const absl::StatusOr<FilesOutline> of_keys = client.InspectFiles(keys);
    if (!of_keys.ok()) return refuse(of_keys.status());
    input.key_type = of_keys->key_type;
  }
  path.outline_checksum = outline->checksum;
  input.value.layout = outline->value;
  for (const auto& [key, reason] : outline->unreadable) input.skipped.push_back({key, reason});
  input.on_server = {std::move(path), std::move(outline->value)};
  return {};
}

absl::StatusOr<Reply> CallOnServer(const Arguments& arguments, const Input& input,
                                   const Client& client, core::Sink* sink) {
  const auto& [path, outline] = *input.on_server;  // NOLINT(bugprone-unchecked-optional-access)
  const Value& layout = input.value.layout;
  CallOptions options = arguments.call;
  ServerArguments& named = options.on_server;
  named = {.mask = PathOfOperand(arguments.input.mask, path),
           .weights = PathOfOperand(arguments.input.weights, path),
           .reset = PathOfOperand(arguments.input.reset, path),
           .index = PathOfOperand(arguments.input.index, path),
           .src = PathOfOperand(arguments.input.src, path)};
  // If the input was a lone tensor and was removed, an empty dict is sent and no file is named.
  if (layout.index() == outline.index()) {
    int64_t next = 0;
    FindOmitted(outline, &layout, next, named.input.emplace(path).omitted_entries);
  }

  core::ReduceRequest reduce{.reductions = arguments.reductions,
                             .return_partial = options.return_partial};
  reduce.input.emplace<TensorDict>();
  if (named.index) reduce.segments = arguments.segments;
  core::Request request = std::move(reduce);
  if (named.src) {
    TDREDUCE_RETURN_IF_ERROR(CheckKeepsFractions(arguments, layout));
    named.src->widen_floats = path.widen_floats;
    request = core::ScatterRequest{.scatter = arguments.scatter};
  }
  absl::StatusOr<Reply> reply =
      Executor::Of(client).Run(std::move(request), /*source=*/nullptr, sink, options);
  return reply.ok() ? reply : InOwnTerms(reply.status());
}

}  // namespace tdreduce::cli
