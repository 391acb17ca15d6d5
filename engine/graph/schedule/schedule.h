#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "engine/graph/dataflow/dataflow.h"
#include "engine/graph/dataflow/meter.h"

namespace tdreduce::graph {

// An array to write to the output block, rounded to a dtype.
struct Wanted {
  ArrayId id = kNoArray;
  DType dtype = DType::kFloat32;
};

// Orders the work for these outputs into stages, and gives each temporary its place.
absl::StatusOr<Program> Schedule(const Dataflow& flow, std::span<const Wanted> outputs,
                                 Meter& meter);

}  // namespace tdreduce::graph
