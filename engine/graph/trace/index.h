#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "engine/graph/trace/tracer.h"
#include "engine/plan/plan.h"

// The index of a segment, scatter or gather node.
namespace tdreduce::graph {

absl::StatusOr<const Symbol*> UseIndex(const std::string& name, Tracer& tracer);

// No kernel checks an index, so one that is computed is replaced by 0 where it is out of range, and
// the call fails afterwards.
absl::StatusOr<Variable> Bounded(const Symbol& index, int64_t bound, Tracer& tracer);

// The same for the index of a plan's segment steps under a mask, where only a row that the mask
// keeps fails the call. `inputs` are the plan's.
Variable BoundedUnderMask(const Symbol& index, std::span<const Variable> inputs, Plan& plan,
                          Tracer& tracer);

// The least size of any leaf on the scatter's dim, below which every index must lie. The planner
// must have accepted the scatter.
int64_t ScatterBound(const Value& input, const Scatter& scatter);

}  // namespace tdreduce::graph
