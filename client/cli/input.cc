#include "client/cli/input.h"

#include <fnmatch.h>
#include <unistd.h>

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

absl::StatusOr<Input> Load(const InputArguments& arguments, bool standard_input) {
  Input input;
  TDREDUCE_ASSIGN_OR_RETURN(input.file,
                            standard_input ? LoadStandardInput() : LoadFile(arguments.file));
  Patterns select(arguments.select);
  Patterns exclude(arguments.exclude);
  const auto wanted = [&](const KeyPath& path) {
    const std::string name = DottedName(path);
    const bool selected = arguments.select.empty() || select.Match(name);
    return !exclude.Match(name) && selected;
  };
  const Format format = DetectFormat(input.file.bytes, arguments.file);
  TDREDUCE_ASSIGN_OR_RETURN(input.contents, Read(format, input.file.bytes, wanted));
  TDREDUCE_RETURN_IF_ERROR(select.CheckAllUsed("--select"));
  TDREDUCE_RETURN_IF_ERROR(exclude.CheckAllUsed("--exclude"));
  if (arguments.batch_dims) {
    TDREDUCE_RETURN_IF_ERROR(SetBatchDims(input.contents.value, *arguments.batch_dims));
  }
  return input;
}

}  // namespace

absl::StatusOr<Input> LoadInput(const InputArguments& arguments) {
  if (arguments.file.empty() && isatty(STDIN_FILENO) != 0) {
    return Invalid("no FILE is named and nothing is piped in; use - to type the input");
  }
  const bool standard_input = arguments.file.empty() || arguments.file == "-";
  absl::StatusOr<Input> input = Load(arguments, standard_input);
  if (!input.ok())
    return Within(standard_input ? "standard input" : arguments.file, input.status());
  return input;
}

}  // namespace tdreduce::cli
