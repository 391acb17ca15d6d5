#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/tensor/box.h"

namespace tdreduce::python {

// Copies a box of an array to `packed` in row-major order. `strides` count elements, and may be 0
// or negative. Elements have 1, 2, 4 or 8 bytes, and need not be aligned. A large box is shared
// among the LentThreads.
void CopyStrided(const std::byte* array, std::span<const int64_t> strides, int64_t element_bytes,
                 const Box& box, std::byte* packed);

}  // namespace tdreduce::python
