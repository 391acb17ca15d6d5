#pragma once

#include "absl/status/statusor.h"
#include "engine/plan/plan.h"
#include "engine/support/reserve.h"
#include "tdreduce/graph.h"

namespace tdreduce {

// Validates a graph and lowers it, as the planners in plan.h do. The results are the outputs and
// then the gradients. `reserve` is called as the plan grows.
//
// Indices and weights that nodes compute can only be checked by running: call Plan::Verify then.
absl::StatusOr<Plan> PlanEvaluate(const Graph& graph, const Reserve& reserve = {});

}  // namespace tdreduce
