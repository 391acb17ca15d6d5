#pragma once

#include <span>

#include "engine/core/source.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {
inline namespace sdk {

// Fails unless the box has elements and lies within one of `tensors`.
inline absl::Status CheckBox(const core::TensorBox& place, std::span<const Tensor> tensors) {
  const auto& [number, box] = place;
  if (number < 0 || number >= std::ssize(tensors)) {
    return Invalid("it names tensor ", number, ", but there are ", tensors.size());
  }
  const Shape& shape = tensors[number].shape;
  bool fits = box.start.size() == shape.size() && box.shape.size() == shape.size();
  for (size_t dim = 0; fits && dim < shape.size(); ++dim) {
    fits =
        box.start[dim] >= 0 && box.shape[dim] > 0 && box.shape[dim] <= shape[dim] - box.start[dim];
  }
  if (fits) return absl::OkStatus();
  return Invalid("it names a box of shape ", FormatShape(box.shape), " at ", FormatShape(box.start),
                 " in tensor ", number, ", whose shape is ", FormatShape(shape));
}

}  // namespace sdk
}  // namespace tdreduce
