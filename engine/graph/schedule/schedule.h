#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "engine/graph/dataflow/dataflow.h"
#include "engine/graph/dataflow/meter.h"

namespace tdreduce::graph {

// Orders the work for these outputs into stages, and gives each temporary its place.
absl::StatusOr<Program> Schedule(const Dataflow& flow, std::span<const Wanted> outputs,
                                 Meter& meter);

}  // namespace tdreduce::graph
