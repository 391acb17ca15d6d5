#pragma once

#include <memory>

#include "engine/formats/tensor_reader.h"

namespace tdreduce::formats {

// The same elements as `dtype`, in memory. Fails if one of them would change.
absl::StatusOr<std::shared_ptr<TensorReader>> ConvertExactly(
    const std::shared_ptr<TensorReader>& reader, DType dtype);

// Integers as bool, since tokenizers save their attention masks so. A read fails unless they are
// all 0 or 1.
std::shared_ptr<TensorReader> IntegersAsMask(std::shared_ptr<TensorReader> integers);

// Widens floats of fewer than 32 bits to float32, box by box as they are read.
std::shared_ptr<TensorReader> HalvesAsFloats(std::shared_ptr<TensorReader> halves);

// Gives each tensor of the layout the dtype of its reader, after readers were replaced.
void UpdateDTypes(LazyValue& value);

}  // namespace tdreduce::formats
