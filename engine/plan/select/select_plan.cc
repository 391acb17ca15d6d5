#include "engine/plan/select/select_plan.h"

#include "engine/stats/compensated.h"

namespace tdreduce {

SelectStep SelectStepFor(const Reduction& reduction, DType promoted, bool fit_float32) {
  const DType real = fit_float32 ? DType::kFloat32 : DType::kFloat64;
  const FillValue& fill = reduction.fill_value;
  SelectStep step{.order = SizeOf(promoted) == 8 && !IsFloat(promoted) ? promoted : real,
                  .interpolation = reduction.interpolation.value_or(Interpolation::kLinear),
                  .q = {reduction.quantiles.begin(), reduction.quantiles.end()},
                  .empty_value = fill.value_or(kNaN),
                  .empty_integer = static_cast<int64_t>(fill.is_integer() ? fill.bits() : 0)};
  if (step.q.empty()) step.q = {reduction.q.value_or(0.5)};
  return step;
}

void AddQuantileDim(const Reduction& reduction, TensorDict& dict) {
  if (reduction.quantiles.empty()) return;
  dict.batch_size.insert(dict.batch_size.begin(), std::ssize(reduction.quantiles));
  if (!dict.dim_names.empty()) dict.dim_names.emplace(dict.dim_names.begin());
}

SegmentStep AsSegmentStep(const SelectStep& step, int32_t routing) {
  const int64_t inner = step.segments.inner;
  return {routing, step.cells / inner, step.samples, inner, step.sources.front()};
}

}  // namespace tdreduce
