#include "engine/graph/trace/index.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/graph/dataflow/folds.h"
#include "engine/plan/lazy_elements.h"
#include "engine/plan/select/select_plan.h"
#include "engine/support/status.h"

namespace tdreduce::graph {
namespace {

absl::Status OutOfRange(int64_t bound) {
  return Invalid("an index is negative, or not less than ", bound);
}

}  // namespace

absl::StatusOr<const Symbol*> UseIndex(const std::string& name, Tracer& tracer) {
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* index, tracer.Use(name, "the index"));
  if (index->tensor() == nullptr) return Invalid("the index is a dict; expected a tensor");
  return index;
}

absl::StatusOr<Variable> Bounded(const Symbol& index, int64_t bound, Tracer& tracer) {
  const Expr value = index.leaves.front().value;
  if (IsGiven(*index.tensor()) || value.elements() == 0) return Variable{value};
  if (bound == 0) return OutOfRange(bound);
  const Expr valid = InRange(value, bound);
  tracer.FailWhere(Not(valid), OutOfRange(bound));
  return Variable{Select(valid, value, 0)};
}

Variable BoundedUnderMask(const Symbol& index, std::span<const Variable> inputs, Plan& plan,
                          Tracer& tracer) {
  const Expr value = index.leaves.front().value;
  Routing& routing = plan.program.routings.front();
  const bool has_strays = std::exchange(routing.unrepaired_index, -1) >= 0;
  if ((IsGiven(*index.tensor()) && !has_strays) || value.elements() == 0) return Variable{value};
  routing.sorted = false;
  const Expr valid = InRange(value, routing.segments);
  const auto check = [&](const SegmentStep& step) {
    tracer.FailWhere(UnmaskedStrays(Not(valid), inputs[step.source.mask.input].value, step),
                     OutOfRange(routing.segments));
  };
  std::ranges::for_each(plan.program.segment_steps, check);
  std::ranges::for_each(plan.program.segment_softmaxes, check, &SegmentSoftmax::cells);
  for (SelectStep& step : plan.program.select_steps) {
    step.segments.sorted = false;
    if (step.segments.present()) check(AsSegmentStep(step, /*routing=*/0));
  }
  return Variable{Select(valid, value, 0)};
}

int64_t ScatterBound(const Value& input, const Scatter& scatter) {
  const auto rank = std::max<int64_t>(std::ssize(scatter.index.shape), 1);
  const int64_t dim = scatter.dim < 0 ? scatter.dim + rank : scatter.dim;
  int64_t bound = std::numeric_limits<int64_t>::max();
  ForEachLeaf(input, [&](const Tensor& leaf) {
    bound = std::min(bound, dim >= 0 && dim < std::ssize(leaf.shape) ? leaf.shape[dim] : 1);
  });
  return bound;
}

}  // namespace tdreduce::graph
