#include "client/cli/input/input.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "client/cli/output/table.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

struct OperandSlot {
  const char* option;
  formats::Role role;
  OperandArguments InputArguments::*at;
  std::optional<formats::LazyValue> Input::*value;
};

constexpr OperandSlot kOperandSlots[] = {
    {"--mask", formats::Role::kMask, &InputArguments::mask, &Input::mask},
    {"--weights", formats::Role::kNumbers, &InputArguments::weights, &Input::weights},
    {"--reset", formats::Role::kMask, &InputArguments::reset, &Input::reset},
    {"--src", formats::Role::kSource, &InputArguments::src, &Input::src},
    {"--index", formats::Role::kIndex, &InputArguments::index, &Input::index}};

// The input as it is with one way to read JSON's objects.
struct Reading {
  Input input;
  std::string summary = {};  // Of how the files were joined.
  bool has_labels = false;
};

// `options` are the input's, so an operand that is a whole file gets the same selection and orient.
absl::StatusOr<formats::Dataset> OpenOperand(const InputArguments& arguments,
                                             const OperandSlot& slot, formats::FileSet& files,
                                             formats::DatasetOptions options) {
  const OperandArguments& at = arguments.*slot.at;
  options.key = at.key;
  const bool is_index = slot.role == formats::Role::kIndex;
  const char* const option = is_index ? IndexOption(arguments.index_kind) : slot.option;
  const bool is_keys = is_index && arguments.index_kind == IndexKind::kKeys;
  options.role = is_keys ? formats::Role::kKeys : slot.role;
  options.names.operand = option;
  options.batch_dims.reset();
  if (at.file) options.joining = Joining::kAuto;
  absl::StatusOr<formats::Dataset> operand =
      OpenDataset(files, at.file ? std::vector{*at.file} : arguments.files, options);
  if (!absl::IsNotFound(operand.status()) || !at.key) return operand;
  return absl::NotFoundError(absl::StrCat(operand.status().message(), "; ", option,
                                          " takes a key, and ", option, "-file a file"));
}

absl::StatusOr<Reading> ReadAs(formats::Orient orient, const InputArguments& arguments,
                               const std::shared_ptr<formats::FileSet>& files) {
  formats::DatasetOptions options = DatasetOptionsOf(arguments);
  options.orient = orient;
  TDREDUCE_ASSIGN_OR_RETURN(const formats::Dataset main,
                            OpenDataset(*files, arguments.files, options));
  Reading reading{{.value = main.value,
                   .files = files,
                   .name = main.name,
                   .skipped = main.skipped,
                   .metadata = main.metadata,
                   .is_json = main.is_text},
                  main.summary,
                  !main.labels.empty()};
  Input& input = reading.input;
  options.applies_to = options.rows_of = &main;
  formats::Dataset model;
  for (const OperandSlot& slot : kOperandSlots) {
    if (!(arguments.*slot.at).given()) continue;
    TDREDUCE_ASSIGN_OR_RETURN(formats::Dataset operand,
                              OpenOperand(arguments, slot, *files, options));
    input.*slot.value = operand.value;
    if (slot.role == formats::Role::kIndex) input.key_type = operand.key_type;
    // A scatter's index has a row for each of the src. Without labels in the input, the first
    // operand that has some sets the order.
    if (slot.role != formats::Role::kSource && !options.rows_of->labels.empty()) continue;
    model = std::move(operand);
    options.rows_of = &model;
  }
  if (input.index && !std::holds_alternative<Tensor>(input.index->layout)) {
    return Invalid(arguments.index.file.value_or(""), ": has keys; name one with ",
                   IndexOption(arguments.index_kind));
  }
  return reading;
}

// Whether each single number of the files gets a single number from the operand.
bool SuitsScalars(const formats::LazyValue& value, Joining joining,
                  const std::optional<formats::LazyValue>& operand) {
  if (!operand) return true;
  std::set<KeyPath> scalars;
  auto reader = operand->readers.begin();
  for (KeyPath& path : formats::LeafPaths(operand->layout)) {
    if ((*reader++)->shape().empty()) scalars.insert(std::move(path));
  }
  reader = value.readers.begin();
  for (KeyPath& path : formats::LeafPaths(value.layout)) {
    if (std::ssize((*reader++)->shape()) > (joining == Joining::kStack ? 1 : 0)) continue;
    while (!path.empty() && !scalars.contains(path)) path.pop_back();
    if (!scalars.contains(path)) return false;
  }
  return true;
}

// JSON objects whose keys look like row labels are read as rows. They are read as dicts instead if
// the command has a use for those keys: it names one, or it combines tensors.
absl::StatusOr<Reading> ChooseReading(const InputArguments& arguments,
                                      const std::shared_ptr<formats::FileSet>& files) {
  absl::StatusOr<Reading> rows = ReadAs(arguments.orient, arguments, files);
  const bool combines = arguments.combining != Combining::kNothing;
  const bool may_mean_keys =
      rows.ok() ? combines && rows->has_labels : combines || absl::IsNotFound(rows.status());
  if (!IsDetected(arguments.orient) || !may_mean_keys) return rows;
  absl::StatusOr<Reading> keys = ReadAs(
      absl::IsNotFound(rows.status()) ? formats::Orient::kKeys : formats::Orient::kUnlabelled,
      arguments, files);
  const bool keys_serve = keys.ok() &&
                          SuitsScalars(keys->input.value, arguments.joining, keys->input.mask) &&
                          SuitsScalars(keys->input.value, arguments.joining, keys->input.weights);
  // If reading as keys failed only on a limit, falling back to rows would make the groups depend on
  // the size of the file. So that is in doubt too.
  const bool in_doubt = keys_serve ? arguments.combining == Combining::kElementwise
                                   : arguments.combining == Combining::kGroups &&
                                         keys.status().code() == TooLarge("").code();
  if (rows.ok() && in_doubt) {
    return Invalid(rows->input.name,
                   ": may be a table; to combine its columns say --orient columns ",
                   "if they are the outer keys or --orient index if they are the inner ones, and ",
                   "to combine its single numbers say --orient keys");
  }
  return keys_serve ? keys : rows;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ResolveStandardInput(std::vector<std::string> paths,
                                                              formats::FileSet& files) {
  if (paths.empty()) {
    if (isatty(STDIN_FILENO) == 0) return ResolveStandardInput({"-"}, files);
    return Invalid("no FILE is named and nothing is piped in; use - to type the input");
  }
  for (std::string& path : paths) {
    if (path != "-") continue;
    path = formats::kStandardInput;
    const absl::Status status = files.Adopt(path, formats::Descriptor(dup(STDIN_FILENO)));
    if (!status.ok()) return Within(path, status);
  }
  return paths;
}

formats::DatasetOptions DatasetOptionsOf(const InputArguments& arguments) {
  formats::DatasetOptions options{
      .select = arguments.select,
      .exclude = arguments.exclude,
      .joining = arguments.joining,
      .batch_dims = arguments.batch_dims,
      .orient = arguments.orient,
      .skip_unsupported = arguments.skip_unsupported,
      .names = {"--select", "--exclude", "--stack", "--concat", "--batch-dims", "--orient columns",
                "--orient index", "--orient keys"}};
  for (const OperandSlot& slot : kOperandSlots) {
    const OperandArguments& at = arguments.*slot.at;
    if (at.key && !at.file) options.operand_keys.push_back(*at.key);
  }
  return options;
}

absl::StatusOr<Input> OpenInput(const InputArguments& arguments) {
  const auto files = std::make_shared<formats::FileSet>();
  InputArguments resolved = arguments;
  TDREDUCE_ASSIGN_OR_RETURN(resolved.files, ResolveStandardInput(arguments.files, *files));
  for (const std::string& path : resolved.files) {
    if (IsPartialName(path)) return Invalid(path, ": is a partial result, which only merge takes");
  }
  TDREDUCE_ASSIGN_OR_RETURN(Reading reading, ChooseReading(resolved, files));
  if (!reading.summary.empty()) std::cerr << Printable(reading.summary) << '\n';
  return std::move(reading.input);
}

}  // namespace tdreduce::cli
