#include "engine/tensor/validate.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

absl::Status CheckDimNames(const TensorDict& dict) {
  const std::vector<std::string>& names = dict.dim_names;
  if (!names.empty() && names.size() != dict.batch_size.size()) {
    return Invalid("has ", names.size(), " dim names for the batch size ",
                   FormatShape(dict.batch_size), "; expected one for each dim, or none");
  }
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (std::ssize(*name) > kMaxKeyBytes) {
      return TooLarge("dim name ", Quote(*name), " is over the limit of ", kMaxKeyBytes, " bytes");
    }
    if (!name->empty() && std::find(names.begin(), name, *name) != name) {
      return Invalid("dim name ", Quote(*name), " is given twice");
    }
  }
  return absl::OkStatus();
}

class Validator {
 public:
  // After an error, path() is where it was found.
  absl::Status Check(const Value& value, const Shape& outer_batch) {
    const auto* dict = std::get_if<TensorDict>(&value);
    const Shape& shape = dict != nullptr ? dict->batch_size : std::get<Tensor>(value).shape;
    TDREDUCE_ASSIGN_OR_RETURN(const int64_t elements, CheckedElements(shape));
    if (shape.size() < outer_batch.size() ||
        !std::equal(outer_batch.begin(), outer_batch.end(), shape.begin())) {
      return Invalid(dict != nullptr ? "batch size " : "shape ", FormatShape(shape),
                     " does not begin with the batch size ", FormatShape(outer_batch));
    }
    if (dict != nullptr) return CheckEntries(*dict);
    if (const DType dtype = std::get<Tensor>(value).dtype; !IsKnown(dtype)) {
      return Invalid("has the unknown dtype ", static_cast<int>(dtype));
    }
    elements_ += elements;
    if (elements_ > kMaxElements) {
      return TooLarge("brings the input over the limit of ", kMaxElements, " elements");
    }
    return absl::OkStatus();
  }

  const std::vector<std::string_view>& path() const { return path_; }

 private:
  absl::Status CheckEntries(const TensorDict& dict) {
    if (std::ssize(path_) >= kMaxDepth) {
      return TooLarge("dicts are nested deeper than the limit of ", kMaxDepth, " levels");
    }
    entries_ += std::ssize(dict.entries);
    if (entries_ > kMaxEntries) return TooLarge("over the limit of ", kMaxEntries, " entries");
    TDREDUCE_RETURN_IF_ERROR(CheckDimNames(dict));
    absl::flat_hash_set<std::string_view> keys;
    keys.reserve(dict.entries.size());
    for (const Entry& entry : dict.entries) {
      path_.emplace_back(entry.key);
      if (std::ssize(entry.key) > kMaxKeyBytes) {
        return TooLarge("the key has ", entry.key.size(), " bytes; the limit is ", kMaxKeyBytes);
      }
      if (!keys.insert(entry.key).second) return Invalid("duplicate key");
      TDREDUCE_RETURN_IF_ERROR(Check(entry.value, dict.batch_size));
      path_.pop_back();
    }
    return absl::OkStatus();
  }

  std::vector<std::string_view> path_;
  int64_t entries_ = 0;
  int64_t elements_ = 0;
};

}  // namespace

absl::StatusOr<int64_t> CheckedElements(std::span<const int64_t> shape) {
  if (std::ssize(shape) > kMaxRank) {
    return TooLarge("the shape has ", shape.size(), " dims; the limit is ", kMaxRank);
  }
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) return Invalid("shape ", FormatShape(shape), " has a negative size");
    empty |= size == 0;
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) ||
        product > kMaxElements) {
      return Invalid("the product of the dims of shape ", FormatShape(shape),
                     " overflows the limit of ", kMaxElements, " elements");
    }
  }
  return empty ? 0 : product;
}

absl::Status ValidateValue(const Value& value) {
  Validator validator;
  const absl::Status status = validator.Check(value, {});
  return status.ok() ? status : Within(FormatPath(validator.path()), status);
}

}  // namespace tdreduce
