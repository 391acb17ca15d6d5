#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/program.h"
#include "tdreduce/reduction.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// A request, lowered.
struct Plan {
  Program program;
  // Keys, shapes and dtypes. Their leaves, in order, are `program.outputs`.
  std::vector<Result> results;

  // Points the leaves of `results` into the block that the program writes.
  void BindResults(const std::byte* output_block);
};

// Validates a request and lowers it. It reads shapes, dtypes and options, never elements, and takes
// time and memory in proportion to the number of results, not their size. The plan refers to the
// input's elements but not to `input` itself.
absl::StatusOr<Plan> PlanReduce(const Value& input, std::span<const Reduction> reductions);

}  // namespace tdreduce
