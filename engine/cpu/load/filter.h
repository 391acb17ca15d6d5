#pragma once

#include <cstdint>
#include <span>

#include "engine/cpu/simd/window.h"
#include "engine/plan/program.h"

namespace tdreduce::cpu {

// A source's mask and weights, as one weight per element. The loader sees to NaN.
class Filter {
 public:
  Filter() = default;
  Filter(const Stage& stage, const StepSource& source) : stage_(&stage), source_(&source) {}

  bool present() const { return source_->mask.present() || has_weights(); }
  bool has_weights() const { return source_->weights.present(); }
  // Whether every weight is exact as a float.
  bool fits_float() const;

  // The weights themselves, if each element has its own and nothing need be done to them.
  const InputBuffer* DenseWeights() const;

  // Multiplies weights[i] by the weight of element first + i. T is float, double or int64_t.
  template <class T>
  void Apply(int64_t first, int64_t count, T* weights) const;

  // The same for element base + offsets[i].
  template <class T>
  void Apply(int64_t base, std::span<const int64_t> offsets, T* weights) const;

  // The same for the elements of a window, in row-major order.
  template <class T>
  void Apply(const Window& window, T* weights) const;

 private:
  // Calls `use(runs, factor_at)` for the mask and for the weights, where there are such.
  template <class T, class Use>
  void ForEachFactor(Use use) const;

  const Stage* stage_ = nullptr;
  const StepSource* source_ = nullptr;
};

}  // namespace tdreduce::cpu
