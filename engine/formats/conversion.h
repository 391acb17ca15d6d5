#pragma once

#include <memory>

#include "engine/formats/tensor_reader.h"

namespace tdreduce::cli {

// The same elements as `dtype`, in memory. Fails if one of them would change.
absl::StatusOr<std::shared_ptr<formats::TensorReader>> ConvertExactly(
    const std::shared_ptr<formats::TensorReader>& reader, DType dtype);

// Integers as bool, since tokenizers save their attention masks so. A read fails unless they are
// all 0 or 1.
std::shared_ptr<formats::TensorReader> IntegersAsMask(
    std::shared_ptr<formats::TensorReader> integers);

// float16 or bfloat16 as float32.
std::shared_ptr<formats::TensorReader> HalvesAsFloats(
    std::shared_ptr<formats::TensorReader> halves);

// Gives each tensor of the layout the dtype of its reader, after readers were replaced.
void UpdateDTypes(formats::LazyValue& value);

}  // namespace tdreduce::cli
