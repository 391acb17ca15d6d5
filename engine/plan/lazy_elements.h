#pragma once

#include <cstdint>
#include <optional>

#include "engine/plan/index_survey.h"
#include "engine/plan/weights.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

struct DeviceView;

// Stands for the elements of a caller's tensor that is not in memory. Planners cannot read them, so
// they note here what they need to know. engine/core finds that out, and plans again.
struct LazyElements {
  Tensor* tensor = nullptr;  // In the request.
  int64_t number = 0;        // Its place among the request's tensors, by which a Source knows it.

  // What planners ask for. The first two are answered by `weights` and `index` below.
  bool is_weights = false;
  bool is_index = false;
  bool decides_shape = false;  // A result's shape depends on `index`, so planning fails without it.

  std::optional<WeightSummary> weights;
  std::optional<IndexSummary> index;

  const DeviceView* resident = nullptr;  // Set if it lies on the GPU that runs the call.
};

// Where programs may read a tensor on the GPU, or null. An index is never read there, since a
// kernel trusts it, and only a copy can be known not to change.
inline const DeviceView* ResidentView(const LazyElements* lazy) {
  return lazy == nullptr || lazy->is_index || lazy->index ? nullptr : lazy->resident;
}

// Whether a tensor is the caller's own, with elements that planning checks.
inline bool IsGiven(const Tensor& tensor) {
  return tensor.data != nullptr || tensor.lazy != nullptr;
}

}  // namespace tdreduce
