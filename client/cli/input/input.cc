#include "client/cli/input/input.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <set>

#include "absl/strings/str_replace.h"
#include "client/cli/input/conversion.h"
#include "client/cli/input/files.h"
#include "client/cli/input/row_labels.h"
#include "client/cli/input/shards.h"
#include "client/cli/output/table.h"
#include "engine/formats/formats.h"
#include "engine/formats/json.h"
#include "engine/plan/input_tree.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::cli {
namespace {

// For a name on the command line that no key has.
template <class... Parts>
absl::Status NoSuchKey(const Parts&... parts) {
  return absl::NotFoundError(Invalid(parts...).message());
}

// The values of --select or --exclude. A pattern, whose only wildcards are * and ?, matches a
// dotted name or the part of it before any dot. So "encoder" means the same in a flat checkpoint as
// in nested JSON.
class Patterns {
 public:
  explicit Patterns(const std::vector<std::string>& patterns)
      : patterns_(patterns), used_(patterns.size()) {}

  bool Match(const std::string& name) {
    bool matched = false;
    for (size_t i = 0; i < patterns_.size(); ++i) {
      if (Matches(patterns_[i], name)) matched = used_[i] = true;
    }
    return matched;
  }

  absl::Status CheckAllUsed(const char* option) const {
    for (size_t i = 0; i < patterns_.size(); ++i) {
      if (!used_[i]) return NoSuchKey("no key matches ", option, " ", Quote(patterns_[i]));
    }
    return absl::OkStatus();
  }

 private:
  static bool Matches(const std::string& pattern, const std::string& name) {
    const std::string glob = absl::StrReplaceAll(pattern, {{"\\", "\\\\"}, {"[", "\\["}});
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0 ||
           fnmatch((glob + ".*").c_str(), name.c_str(), 0) == 0;
  }

  const std::vector<std::string>& patterns_;
  std::vector<bool> used_;
};

void SetBatchSize(TensorDict& dict, const Shape& batch_size) {
  dict.batch_size = batch_size;
  for (Entry& entry : dict.entries) {
    if (auto* nested = std::get_if<TensorDict>(&entry.value)) SetBatchSize(*nested, batch_size);
  }
}

// Takes the batch size from the first leaf.
absl::Status SetBatchDims(Value& value, int batch_dims) {
  auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return Invalid("holds one tensor; --batch-dims is for files with keys");
  const std::vector<NamedLeaf> leaves = Flatten(value);
  if (leaves.empty()) return Invalid("has no tensor to take the batch size from");
  const Shape& shape = leaves.front().tensor->shape;
  if (std::ssize(shape) < batch_dims) {
    return Invalid("key ", Quote(leaves.front().name), ": shape ", FormatShape(shape),
                   " has too few dims for --batch-dims ", batch_dims);
  }
  SetBatchSize(*dict, Shape(shape.begin(), shape.begin() + batch_dims));
  return ValidateValue(value);
}

// Tokenizers save their attention masks as integers.
class IntegerMask final : public Source {
 public:
  explicit IntegerMask(std::shared_ptr<Source> integers)
      : Source(DType::kBool, integers->shape()), integers_(std::move(integers)) {}

  absl::Status Read(const Box& box, char* out) override {
    Owners owners;
    TDREDUCE_ASSIGN_OR_RETURN(const Tensor mask, Gather(*integers_, box, owners));
    for (int64_t i = 0, count = mask.elements(); i < count; ++i) {
      const auto value = LoadElement<int64_t>(mask.dtype, mask.data, i);
      out[i] = static_cast<char>(value);
      if (value == 0 || value == 1) continue;
      const BoxRuns runs(shape(), box);
      return Invalid("the mask at ",
                     FormatPosition(shape(), runs.Offset(i / runs.length()) + i % runs.length()),
                     " is ", JsonElement(mask, i), "; expected 0 or 1");
    }
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<Source> integers_;
};

enum class Role : uint8_t { kNumbers, kMask, kIndex };

// JSON has one kind of number, so 1.0 serves in a mask or an index as 1 does.
void ConvertOperand(Shard& shard, Role role) {
  if (role == Role::kNumbers) return;
  for (std::shared_ptr<Source>& source : shard.value.sources) {
    if (shard.is_json && IsFloat(source->dtype())) {
      source = ConvertExactly(source, DType::kInt64).value_or(source);
    }
    if (role == Role::kMask && source->dtype() != DType::kBool && !IsFloat(source->dtype())) {
      source = std::make_shared<IntegerMask>(source);
    }
  }
  UpdateDTypes(shard.value);
}

// Says where its errors come from, and keeps them apart from the server's.
class Located final : public Source {
 public:
  Located(std::shared_ptr<Source> source, std::string place)
      : Source(source->dtype(), source->shape()),
        source_(std::move(source)),
        place_(std::move(place)) {}

  absl::Status Read(const Box& box, char* out) override {
    const absl::Status status = source_->Read(box, out);
    return status.ok() ? status : Within(place_, absl::DataLossError(status.message()));
  }
  const void* Find(const Box& box) override { return source_->Find(box); }

 private:
  const std::shared_ptr<Source> source_;
  const std::string place_;
};

absl::StatusOr<Shard> OpenShard(const InputFile& file, const KeyFilter& wanted,
                                const TableOptions& tables, Role role) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file.bytes->Text(0, kTellingBytes));
  if (IsPartialName(file.name)) return Invalid("is a partial result, which only merge takes");
  const Format format = DetectFormat(start, file.name);
  Shard shard{.name = file.name, .is_json = format == Format::kJson};
  LazyValue& value = shard.value;
  TDREDUCE_ASSIGN_OR_RETURN(value, Open(format, file.bytes, wanted, tables, &shard.labels));
  ConvertOperand(shard, role);
  const InputTree tree(value.layout);
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (tree[node].tensor == nullptr) continue;
    std::shared_ptr<Source>& source = value.sources[tree[node].leaf];
    source =
        std::make_shared<Located>(source, file.name + (node > 0 ? ": " + tree.Describe(node) : ""));
  }
  return shard;
}

absl::StatusOr<std::vector<Shard>> OpenShards(const std::vector<InputFile>& files,
                                              const KeyFilter& wanted, const TableOptions& tables,
                                              Role role) {
  std::vector<Shard> shards;
  for (const InputFile& file : files) {
    absl::StatusOr<Shard> shard = OpenShard(file, wanted, tables, role);
    if (!shard.ok()) return Within(file.name, shard.status());
    shards.push_back(*std::move(shard));
  }
  return shards;
}

std::string NameOf(const std::vector<InputFile>& files) {
  return files.size() == 1 ? files.front().name
                           : absl::StrCat(files.front().name, " to ", files.back().name);
}

// Applies --select and --exclude.
class Selection {
 public:
  explicit Selection(const InputArguments& arguments)
      : arguments_(arguments), select_(arguments.select), exclude_(arguments.exclude) {}

  bool Wants(const KeyPath& path) {
    const std::string name = DottedName(path);
    const bool selected = arguments_.select.empty() || select_.Match(name);
    return !exclude_.Match(name) && selected && !IsOperand(name);
  }

  absl::Status CheckAllUsed() const {
    TDREDUCE_RETURN_IF_ERROR(select_.CheckAllUsed("--select"));
    return exclude_.CheckAllUsed("--exclude");
  }

 private:
  bool IsOperand(const std::string& name) const {
    const auto has_name = [&](const OperandArguments& at) { return !at.file && at.key == name; };
    return (has_name(arguments_.mask) || has_name(arguments_.weights) ||
            has_name(arguments_.index) || has_name(arguments_.src)) &&
           std::ranges::count(arguments_.select, name) == 0;
  }

  const InputArguments& arguments_;
  Patterns select_;
  Patterns exclude_;
};

// The input as it is with one way to read JSON's objects.
struct Reading {
  Input input;
  std::string summary = {};  // Of how the shards were joined.
  bool has_labels = false;
};

absl::StatusOr<Labelled> OpenMain(const InputArguments& arguments, Orient orient,
                                  Reading& reading) {
  const std::vector<InputFile>& files = reading.input.files;
  Selection selection(arguments);
  const auto wanted = [&](const KeyPath& path) { return selection.Wants(path); };
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Shard> shards,
                            OpenShards(files, wanted, {orient}, Role::kNumbers));
  if (const absl::Status status = selection.CheckAllUsed(); !status.ok()) {
    return Within(NameOf(files), status);
  }
  TDREDUCE_ASSIGN_OR_RETURN(Labelled joined,
                            JoinLabelled(shards, arguments.joining, reading.summary));
  reading.input.is_json = std::ranges::all_of(shards, &Shard::is_json);
  if (!arguments.batch_dims) return joined;
  // Tensors whose lengths differ within a file could still add up to the same.
  for (Shard shard : shards) {
    const bool has_no_rows = std::ranges::all_of(
        shard.value.sources, [](const auto& source) { return source->shape() == Shape{0}; });
    if (has_no_rows || arguments.joining == Joining::kStack) continue;
    const absl::Status status = SetBatchDims(shard.value.layout, *arguments.batch_dims);
    if (!status.ok()) return Within(shard.name, status);
  }
  const absl::Status status = SetBatchDims(joined.value.layout, *arguments.batch_dims);
  if (!status.ok()) return Within(NameOf(files), status);
  return joined;
}

bool IsDetected(Orient orient) {
  return orient == Orient::kDetect || orient == Orient::kDetectOrKeys;
}

// Whether a path leads to a tensor or a dict of the value.
KeyFilter IsKeyOf(const Value& value) {
  std::set<KeyPath> paths;
  for (KeyPath& path : LeafPaths(value)) {
    for (; !path.empty(); path.pop_back()) paths.insert(path);
  }
  return [paths = std::move(paths)](const KeyPath& path) { return paths.contains(path); };
}

// `files` are the operand's own, or else the input's.
absl::StatusOr<Labelled> OpenOperand(const InputArguments& arguments, Orient orient,
                                     const char* option, const OperandArguments& at,
                                     const std::vector<InputFile>& files, const Value& input) {
  // A whole file follows the input's keys, so it is selected and read alike.
  Selection selection(arguments);
  const auto wanted = [&](const KeyPath& path) {
    return at.key ? DottedName(path) == *at.key : selection.Wants(path);
  };
  const TableOptions tables{orient, !at.key && IsDetected(orient) ? IsKeyOf(input) : nullptr};
  const Role role = &at == &arguments.mask    ? Role::kMask
                    : &at == &arguments.index ? Role::kIndex
                                              : Role::kNumbers;
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Shard> shards,
                            OpenShards(files, wanted, tables, role));
  std::string summary;
  TDREDUCE_ASSIGN_OR_RETURN(
      Labelled joined, JoinLabelled(shards, at.file ? Joining::kAuto : arguments.joining, summary));
  if (!at.key) return joined;
  const std::vector<NamedLeaf> leaves = Flatten(joined.value.layout);
  if (leaves.size() > 1) return Invalid(NameOf(files), ": two tensors are named ", Quote(*at.key));
  if (leaves.empty() || leaves.front().name != *at.key) {
    return NoSuchKey(NameOf(files), ": no tensor is named ", Quote(*at.key), "; ", option,
                     " takes a key, and ", option, "-file a file");
  }
  Labelled operand{.value = {*leaves.front().tensor, joined.value.sources}, .dim = joined.dim};
  if (!joined.labels.empty()) operand.labels[{}] = joined.labels.begin()->second;
  return operand;
}

struct OperandSlot {
  const char* option;
  OperandArguments InputArguments::*at;
  std::optional<LazyValue> Input::*value;
};

constexpr OperandSlot kOperandSlots[] = {{"--mask", &InputArguments::mask, &Input::mask},
                                         {"--weights", &InputArguments::weights, &Input::weights},
                                         {"--src", &InputArguments::src, &Input::src},
                                         {"--index", &InputArguments::index, &Input::index}};

using OperandFiles = std::map<std::string, InputFile>;  // By their paths.

absl::StatusOr<Reading> ReadAs(Orient orient, const InputArguments& arguments,
                               const std::vector<InputFile>& shards,
                               const OperandFiles& operand_files) {
  Reading reading{.input = {.files = shards}};
  Input& input = reading.input;
  // The rows of `model` set the order of the operands'.
  TDREDUCE_ASSIGN_OR_RETURN(Labelled model, OpenMain(arguments, orient, reading));
  input.value = model.value;
  reading.has_labels = !model.labels.empty();
  for (const OperandSlot& slot : kOperandSlots) {
    const OperandArguments& at = arguments.*slot.at;
    if (!at.given()) continue;
    const std::vector<InputFile> files =
        at.file ? std::vector{input.files.emplace_back(operand_files.at(*at.file))} : shards;
    TDREDUCE_ASSIGN_OR_RETURN(Labelled operand, OpenOperand(arguments, orient, slot.option, at,
                                                            files, input.value.layout));
    // A scatter's index has a row for each of the src, not of the input.
    const bool is_src = slot.value == &Input::src;
    if (const absl::Status status = is_src ? absl::OkStatus() : AlignOperand(model, operand);
        !status.ok()) {
      return Within(NameOf(files), Within(slot.option, status));
    }
    input.*slot.value = operand.value;
    if (is_src || model.labels.empty()) model = std::move(operand);
  }
  if (input.index && !std::holds_alternative<Tensor>(input.index->layout)) {
    return Invalid(arguments.index.file.value_or(""), ": has keys; name one with --index");
  }
  return reading;
}

// Whether each single number of the files gets a single number from the operand.
bool SuitsScalars(const LazyValue& value, Joining joining,
                  const std::optional<LazyValue>& operand) {
  if (!operand) return true;
  std::set<KeyPath> scalars;
  auto source = operand->sources.begin();
  for (KeyPath& path : LeafPaths(operand->layout)) {
    if ((*source++)->shape().empty()) scalars.insert(std::move(path));
  }
  source = value.sources.begin();
  for (KeyPath& path : LeafPaths(value.layout)) {
    if (std::ssize((*source++)->shape()) > (joining == Joining::kStack ? 1 : 0)) continue;
    while (!path.empty() && !scalars.contains(path)) path.pop_back();
    if (!scalars.contains(path)) return false;
  }
  return true;
}

// What looks like rows is read as keys if the command has a use for them: it names one, or it
// combines tensors.
absl::StatusOr<Reading> ChooseReading(const InputArguments& arguments,
                                      const std::vector<InputFile>& shards,
                                      const OperandFiles& operand_files) {
  absl::StatusOr<Reading> rows = ReadAs(arguments.orient, arguments, shards, operand_files);
  const bool combines = arguments.combining != Combining::kNothing;
  const bool may_mean_keys =
      rows.ok() ? combines && rows->has_labels : combines || absl::IsNotFound(rows.status());
  if (!IsDetected(arguments.orient) || !may_mean_keys) return rows;
  absl::StatusOr<Reading> keys = ReadAs(Orient::kKeys, arguments, shards, operand_files);
  const bool keys_serve = keys.ok() &&
                          SuitsScalars(keys->input.value, arguments.joining, keys->input.mask) &&
                          SuitsScalars(keys->input.value, arguments.joining, keys->input.weights);
  // The groups must not change with the size of the file.
  const bool in_doubt = keys_serve ? arguments.combining == Combining::kElementwise
                                   : arguments.combining == Combining::kGroups &&
                                         keys.status().code() == TooLarge("").code();
  if (rows.ok() && in_doubt) {
    return Invalid(NameOf(shards), ": may be a table; to combine its columns say --orient columns ",
                   "if they are the outer keys or --orient index if they are the inner ones, and ",
                   "to combine its single numbers say --orient keys");
  }
  return keys_serve ? keys : rows;
}

}  // namespace

absl::StatusOr<std::vector<InputFile>> OpenFiles(const std::vector<std::string>& paths) {
  if (paths.empty()) {
    if (isatty(STDIN_FILENO) == 0) return OpenFiles({"-"});
    return Invalid("no FILE is named and nothing is piped in; use - to type the input");
  }
  std::vector<InputFile> files;
  for (const std::string& path : paths) {
    const bool piped = path == "-";
    const std::string name = piped ? "standard input" : path;
    const absl::StatusOr<std::shared_ptr<Bytes>> bytes =
        piped ? OpenStandardInput() : OpenFile(path);
    if (!bytes.ok()) return Within(name, bytes.status());
    files.push_back({name, *bytes});
  }
  return files;
}

absl::StatusOr<Input> OpenInput(const InputArguments& arguments) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<InputFile> shards, OpenFiles(arguments.files));
  OperandFiles operand_files;
  for (const OperandSlot& slot : kOperandSlots) {
    const std::optional<std::string>& path = (arguments.*slot.at).file;
    if (!path || operand_files.contains(*path)) continue;
    const absl::StatusOr<std::shared_ptr<Bytes>> bytes = OpenFile(*path);
    if (!bytes.ok()) return Within(*path, bytes.status());
    operand_files[*path] = {*path, *bytes};
  }
  TDREDUCE_ASSIGN_OR_RETURN(Reading reading, ChooseReading(arguments, shards, operand_files));
  if (!reading.summary.empty()) std::cerr << Printable(reading.summary) << '\n';
  return std::move(reading.input);
}

}  // namespace tdreduce::cli
