#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// The product of the sizes, once they are known to be within the limits and not negative. The
// sizes other than 0 must be within the limit too, so any subset of dims has a safe product.
absl::StatusOr<int64_t> CheckedElements(std::span<const int64_t> shape);

// Checks shapes against batch sizes, dim names, keys and the limits. Errors name the key path.
// Elements are not read.
absl::Status ValidateValue(const Value& value);

}  // namespace tdreduce
