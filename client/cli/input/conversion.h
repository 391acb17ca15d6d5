#pragma once

#include <memory>

#include "engine/formats/tensor_reader.h"

namespace tdreduce::cli {

// The same elements as `dtype`, in memory. Fails if one of them would change.
absl::StatusOr<std::shared_ptr<Source>> ConvertExactly(const std::shared_ptr<Source>& source,
                                                       DType dtype);

// Gives each tensor of the layout the dtype of its source, after sources were replaced.
void UpdateDTypes(LazyValue& value);

}  // namespace tdreduce::cli
