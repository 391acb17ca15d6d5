#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/formats/tensor_reader.h"

// Tensors that are made of others, and hold no elements of their own.
namespace tdreduce::formats {

using Readers = std::vector<std::shared_ptr<TensorReader>>;

// Along dim 0. There is at least one piece. They agree in dtype and in the other dims.
std::shared_ptr<TensorReader> Concatenate(Readers pieces);

// Along a new dim. There is at least one piece. They agree in dtype and shape.
std::shared_ptr<TensorReader> Stack(Readers pieces, size_t dim);

// The first `rows` along dim 0. The reader must have at least that many.
std::shared_ptr<TensorReader> FirstRows(std::shared_ptr<TensorReader> reader, int64_t rows);

// Reads a box in parts of at most kBlockBytes, which follow each other in row-major order.
absl::Status ReadInBlocks(TensorReader& reader, const Box& box,
                          absl::FunctionRef<absl::Status(const Box&, const Tensor&)> visit);

}  // namespace tdreduce::formats
