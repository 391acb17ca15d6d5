#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/plan/plan.h"
#include "engine/support/reserve.h"
#include "engine/tensor/limits.h"
#include "tdreduce/graph.h"

namespace tdreduce {

// Validates a graph and lowers it, as the planners in plan.h do. The results are the outputs and
// then the gradients. A node whose value has more than `max_node_bytes` is refused even if it would
// never be stored, which also bounds the work. `reserve` is called as the plan grows.
//
// Indices and weights that nodes compute can only be checked by running: call Plan::Verify then.
absl::StatusOr<Plan> PlanEvaluate(const Graph& graph, int64_t max_node_bytes = kMaxElements,
                                  const Reserve& reserve = {});

}  // namespace tdreduce
