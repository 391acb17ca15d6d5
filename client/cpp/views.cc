#include "tdreduce/views.h"

#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
inline namespace sdk {

absl::StatusOr<const Value*> Find(const Value& value, const KeyPath& path) {
  const auto missing = [&] { return absl::NotFoundError("there is no " + FormatPath(path)); };
  const Value* found = &value;
  for (const std::string& key : path) {
    const auto* dict = std::get_if<TensorDict>(found);
    if (dict == nullptr) return missing();
    const auto entry = std::ranges::find(dict->entries, key, &Entry::key);
    if (entry == dict->entries.end()) return missing();
    found = &entry->value;
  }
  return found;
}

namespace internal {

absl::StatusOr<Tensor> CheckedView(Tensor tensor, size_t elements) {
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t expected, CheckedElements(tensor.shape));
  if (std::cmp_equal(expected, elements)) return tensor;
  return Invalid("shape ", FormatShape(tensor.shape), " has ", expected,
                 " elements, but the range has ", elements);
}

absl::StatusOr<const Tensor*> FindElements(const Value& value, const KeyPath& path, DType dtype) {
  TDREDUCE_ASSIGN_OR_RETURN(const Value* const found, Find(value, path));
  const std::string name = path.empty() ? "the value" : FormatPath(path);
  const auto* tensor = std::get_if<Tensor>(found);
  if (tensor == nullptr) return Invalid(name, " is a dict, not a tensor");
  if (tensor->dtype != dtype) {
    return Invalid(name, " is ", DTypeName(tensor->dtype), ", not ", DTypeName(dtype));
  }
  if (tensor->data == nullptr && tensor->elements() > 0) {
    return absl::FailedPreconditionError(name + " has a shape but no elements");
  }
  return tensor;
}

}  // namespace internal
}  // namespace sdk
}  // namespace tdreduce
