#include "client/cli/input.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>

#include "client/cli/formats/formats.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::cli {
namespace {

// The values of --select or --exclude. A pattern matches a dotted name, literally or as a shell
// wildcard, or the part of it before any dot. So "encoder" means the same in a flat checkpoint as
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
      if (!used_[i]) return Invalid("no key matches ", option, " ", Quote(patterns_[i]));
    }
    return absl::OkStatus();
  }

 private:
  static bool Matches(const std::string& pattern, const std::string& name) {
    return name == pattern || name.starts_with(pattern + ".") ||
           fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
           fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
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
  const std::vector<NamedTensor> leaves = Flatten(value);
  if (leaves.empty()) return Invalid("has no tensor to take the batch size from");
  const Shape& shape = leaves.front().tensor->shape;
  if (std::ssize(shape) < batch_dims) {
    return Invalid("key ", Quote(leaves.front().name), ": shape ", FormatShape(shape),
                   " has too few dims for --batch-dims ", batch_dims);
  }
  SetBatchSize(*dict, Shape(shape.begin(), shape.begin() + batch_dims));
  return ValidateValue(value);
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

class Loader {
 public:
  explicit Loader(const InputArguments& arguments) : arguments_(arguments) {}

  absl::StatusOr<Input> Load() && {
    const bool piped = arguments_.file.empty() || arguments_.file == "-";
    TDREDUCE_ASSIGN_OR_RETURN(main_, piped ? Open("standard input", LoadStandardInput())
                                           : Open(arguments_.file, LoadFile(arguments_.file)));
    if (const absl::Status status = ReadMain(); !status.ok()) return Within(main_.name, status);
    TDREDUCE_RETURN_IF_ERROR(LoadOperand("--mask", arguments_.mask, input_.weighting.mask));
    TDREDUCE_RETURN_IF_ERROR(
        LoadOperand("--weights", arguments_.weights, input_.weighting.weights));
    TDREDUCE_RETURN_IF_ERROR(LoadOperand("--index", arguments_.index, input_.index));
    TDREDUCE_RETURN_IF_ERROR(LoadOperand("--src", arguments_.src, input_.src));
    if (input_.index && !std::holds_alternative<Tensor>(*input_.index)) {
      return Invalid(arguments_.index.file.value_or(""), ": has keys; name one with --index");
    }
    if (input_.src) input_.src = ForEachKey(*input_.src, input_.value);
    return std::move(input_);
  }

 private:
  struct File {
    std::string name;
    std::string_view bytes;
  };

  // A single tensor stands for a dict laid out like `model` with that tensor under every key.
  static Value ForEachKey(const Value& value, const Value& model) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr) return value;
    Value repeated = model;
    ForEachLeaf(repeated, [&](Tensor& leaf) { leaf = *tensor; });
    return repeated;
  }

  absl::StatusOr<File> Open(const std::string& name, absl::StatusOr<FileBytes> file) {
    if (!file.ok()) return Within(name, file.status());
    return File{name, input_.files.emplace_back(*std::move(file)).bytes};
  }

  absl::StatusOr<Value> ReadKeys(const File& file, const KeyFilter& wanted) {
    TDREDUCE_ASSIGN_OR_RETURN(Contents contents,
                              Read(DetectFormat(file.bytes, file.name), file.bytes, wanted));
    input_.storage.push_back(std::move(contents.storage));
    return std::move(contents.value);
  }

  absl::StatusOr<Value> ReadSelected(const File& file, Selection& selection) {
    return ReadKeys(file, [&](const KeyPath& path) { return selection.Wants(path); });
  }

  absl::StatusOr<Value> ReadOne(const File& file, const std::string& key, const char* option) {
    const auto is_key = [&](const KeyPath& path) { return DottedName(path) == key; };
    TDREDUCE_ASSIGN_OR_RETURN(const Value value, ReadKeys(file, is_key));
    const std::vector<NamedTensor> leaves = Flatten(value);
    if (leaves.size() > 1) return Invalid("two tensors are named ", Quote(key));
    if (!leaves.empty() && leaves.front().name == key) return *leaves.front().tensor;
    return Invalid("no tensor is named ", Quote(key), "; ", option, " takes a key, and ", option,
                   "-file a file");
  }

  absl::Status ReadMain() {
    Selection selection(arguments_);
    TDREDUCE_ASSIGN_OR_RETURN(input_.value, ReadSelected(main_, selection));
    TDREDUCE_RETURN_IF_ERROR(selection.CheckAllUsed());
    if (!arguments_.batch_dims) return absl::OkStatus();
    return SetBatchDims(input_.value, *arguments_.batch_dims);
  }

  absl::Status LoadOperand(const char* option, const OperandArguments& at,
                           std::optional<Value>& operand) {
    if (!at.given()) return absl::OkStatus();
    File file = main_;
    if (at.file) {
      TDREDUCE_ASSIGN_OR_RETURN(file, Open(*at.file, LoadFile(*at.file)));
    }
    // A whole file follows the input's keys, so it is selected alike.
    Selection selection(arguments_);
    absl::StatusOr<Value> value =
        at.key ? ReadOne(file, *at.key, option) : ReadSelected(file, selection);
    if (!value.ok()) return Within(file.name, value.status());
    operand = *std::move(value);
    return absl::OkStatus();
  }

  const InputArguments& arguments_;
  Input input_;
  File main_;
};

}  // namespace

absl::StatusOr<Input> LoadInput(const InputArguments& arguments) {
  if (arguments.file.empty() && isatty(STDIN_FILENO) != 0) {
    return Invalid("no FILE is named and nothing is piped in; use - to type the input");
  }
  return Loader(arguments).Load();
}

}  // namespace tdreduce::cli
