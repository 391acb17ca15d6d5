#include "client/cli/input.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "client/cli/formats/formats.h"
#include "client/cli/formats/json.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::cli {
namespace {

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
      if (!used_[i]) return Invalid("no key matches ", option, " ", Quote(patterns_[i]));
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

// Tokenizers save their attention masks as integers.
absl::Status ConvertMask(Tensor& mask, Storage& storage) {
  if (mask.dtype == DType::kBool || IsFloat(mask.dtype)) return absl::OkStatus();
  if (mask.data != nullptr) {
    const int64_t count = mask.elements();
    TDREDUCE_ASSIGN_OR_RETURN(char* const flags, storage.Allocate(count));
    for (int64_t i = 0; i < count; ++i) {
      const auto value = LoadElement<int64_t>(mask.dtype, mask.data, i);
      if (value != 0 && value != 1) {
        return Invalid("the mask at ", FormatPosition(mask.shape, i), " is ", JsonElement(mask, i),
                       "; expected 0 or 1");
      }
      flags[i] = static_cast<char>(value);
    }
    mask.data = flags;
  }
  mask.dtype = DType::kBool;
  return absl::OkStatus();
}

absl::Status ConvertMasks(Value& value, Storage& storage) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return ConvertMask(*tensor, storage);
  for (Entry& entry : std::get<TensorDict>(value).entries) {
    const absl::Status status = ConvertMasks(entry.value, storage);
    if (!status.ok()) return Within("key " + Quote(entry.key), status);
  }
  return absl::OkStatus();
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
  // `files` are those that an earlier Loader opened, if any: a pipe cannot be read twice.
  Loader(const InputArguments& arguments, std::vector<FileBytes> files)
      : arguments_(arguments), input_{.files = std::move(files)} {}

  absl::StatusOr<Input> Load(Detail detail, Detail index_detail) && {
    const bool piped = arguments_.file.empty() || arguments_.file == "-";
    TDREDUCE_ASSIGN_OR_RETURN(main_, Open(piped ? std::nullopt : std::optional(arguments_.file)));
    detail_ = detail;
    if (const absl::Status status = ReadMain(); !status.ok()) return Within(main_.name, status);
    TDREDUCE_RETURN_IF_ERROR(LoadOperand("--mask", arguments_.mask, input_.weighting.mask));
    TDREDUCE_RETURN_IF_ERROR(
        LoadOperand("--weights", arguments_.weights, input_.weighting.weights));
    TDREDUCE_RETURN_IF_ERROR(LoadOperand("--src", arguments_.src, input_.src));
    detail_ = index_detail;
    TDREDUCE_RETURN_IF_ERROR(LoadOperand("--index", arguments_.index, input_.index));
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

  // Standard input if there is no path.
  absl::StatusOr<File> Open(const std::optional<std::string>& path) {
    const std::string name = path.value_or("standard input");
    if (opened_ == input_.files.size()) {
      absl::StatusOr<FileBytes> file = path ? LoadFile(*path) : LoadStandardInput();
      if (!file.ok()) return Within(name, file.status());
      input_.files.push_back(*std::move(file));
    }
    return File{name, input_.files[opened_++].bytes};
  }

  absl::StatusOr<Value> ReadKeys(const File& file, const KeyFilter& wanted) {
    const Format format = DetectFormat(file.bytes, file.name);
    TDREDUCE_ASSIGN_OR_RETURN(Contents contents, Read(format, file.bytes, wanted, detail_));
    if (format == Format::kNpz && detail_ == Detail::kLayout) input_.packed = true;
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
      TDREDUCE_ASSIGN_OR_RETURN(file, Open(at.file));
    }
    // A whole file follows the input's keys, so it is selected alike.
    Selection selection(arguments_);
    absl::StatusOr<Value> value =
        at.key ? ReadOne(file, *at.key, option) : ReadSelected(file, selection);
    if (!value.ok()) return Within(file.name, value.status());
    if (&operand == &input_.weighting.mask) {
      const absl::Status status = ConvertMasks(*value, input_.storage.emplace_back());
      if (!status.ok()) return Within(file.name, status);
    }
    operand = *std::move(value);
    return absl::OkStatus();
  }

  const InputArguments& arguments_;
  Input input_;
  File main_;
  size_t opened_ = 0;
  Detail detail_ = Detail::kLayout;
};

}  // namespace

absl::StatusOr<Input> LoadInput(const InputArguments& arguments) {
  if (arguments.file.empty() && isatty(STDIN_FILENO) != 0) {
    return Invalid("no FILE is named and nothing is piped in; use - to type the input");
  }
  return Loader(arguments, {}).Load(Detail::kLayout, Detail::kLayout);
}

absl::StatusOr<Input> Unpack(const InputArguments& arguments, Input input, bool index_only) {
  if (!input.packed) return input;
  input.storage.clear();
  return Loader(arguments, std::move(input.files))
      .Load(index_only ? Detail::kLayout : Detail::kElements, Detail::kElements);
}

}  // namespace tdreduce::cli
