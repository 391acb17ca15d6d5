#pragma once

#include <memory>

#include "engine/formats/budget.h"
#include "engine/formats/tensor_reader.h"

namespace tdreduce::formats {

// How the elements of a tensor lie in a file.
struct StoredArray {
  DType dtype = DType::kFloat32;
  Shape shape;
  int64_t offset = 0;
  bool big_endian = false;
  bool column_major = false;
};

// The array must lie within `bytes`.
std::shared_ptr<TensorReader> OpenArray(std::shared_ptr<Bytes> bytes, const StoredArray& array,
                                        const std::shared_ptr<Budget>& budget);

}  // namespace tdreduce::formats
