#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/tensor/element.h"
#include "tdreduce/reduction.h"

namespace tdreduce {

// As StoreElement, for a fill value that is set. An integer keeps all its digits.
inline void StoreFill(DType dtype, std::byte* results, int64_t index, const FillValue& fill) {
  if (!IsFloat(dtype) && fill.is_integer()) {
    StoreElement(dtype, results, index, fill.bits());
  } else {
    StoreElement(dtype, results, index, *fill);
  }
}

}  // namespace tdreduce
