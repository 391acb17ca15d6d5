#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "engine/core/tiling/tiling.h"
#include "engine/graph/dataflow/dataflow.h"

namespace tdreduce::core {

// An array that is wanted.
struct Goal {
  graph::ArrayId array = graph::kNoArray;
  DType dtype = DType::kFloat32;
  // Index into the program's outputs. Numbers past the last are the workload's `index_checks`.
  int32_t output = 0;
  // Replaces the Finish of a reduce or segment step, so that one state can serve several goals.
  std::optional<Finish> finish;
  const WideSink* wide = nullptr;  // What is wanted of a wide step. It is the program's.
};

// Looks for a row that names no segment and that the mask does not leave out.
struct IndexCheck {
  int64_t rows = 0;
  int64_t inner = 1;
  int64_t segments = 0;

  // Its goal is one float64: 1 plus the offset of an element in such a row, or 0.
  absl::Status Verify(double found) const;
};

// Any program as a dataflow, in which every step can be cut.
struct Workload {
  Workload(const Program& program, const Tiling& tiling);

  graph::Dataflow flow;
  std::vector<Goal> goals;  // In order of array. None is empty.
  std::vector<IndexCheck> index_checks;
};

}  // namespace tdreduce::core
