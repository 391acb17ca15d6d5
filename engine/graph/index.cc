#include "engine/graph/index.h"

#include <algorithm>
#include <limits>

#include "engine/support/status.h"

namespace tdreduce::graph {

absl::StatusOr<const Symbol*> UseIndex(const std::string& name, Tracer& tracer) {
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* index, tracer.Use(name, "the index"));
  if (index->tensor() == nullptr) return Invalid("the index is a dict; expected a tensor");
  return index;
}

absl::StatusOr<Variable> Bounded(const Symbol& index, int64_t bound, Tracer& tracer) {
  const Expr value = index.leaves.front().value;
  if (index.tensor()->data != nullptr || value.elements() == 0) return Variable{value};
  absl::Status error = Invalid("an index is negative, or not less than ", bound);
  if (bound == 0) return error;
  const Expr valid = And(LessEqual(0, value), Less(value, value.Integer(bound)));
  tracer.Suspect(Not(valid), error);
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
