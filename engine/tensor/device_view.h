#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/tensor/layout.h"

namespace tdreduce {

// Some elements of a resident tensor, which is one that lies in a GPU's own memory. Element e of
// the view is the tensor's element `first + OffsetOf(places, e)` in row-major order, and the
// tensor's element i lies `OffsetOf(strides, i)` elements from `data`.
struct DeviceView {
  std::byte* data = nullptr;  // Aligned to the element size. The host must not follow it.
  Runs strides;               // They may be negative or 0. Empty if the tensor is row-major.
  int64_t first = 0;
  Runs places;  // Empty if the elements are consecutive.

  bool is_dense() const { return strides.empty() && places.empty(); }
};

}  // namespace tdreduce
