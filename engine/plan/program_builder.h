#pragma once

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/plan/input_tree.h"
#include "engine/plan/program.h"
#include "engine/plan/recipe.h"

namespace tdreduce {

// Assembles a Program. Reductions of the same leaves over the same dims land in one step, and so
// read memory once.
class ProgramBuilder {
 public:
  // Leaves of the tree, each with the dims that it loses.
  using Feeds = absl::InlinedVector<std::pair<int32_t, DimSet>, 1>;

  // The tree's leaves become the first inputs.
  explicit ProgramBuilder(const InputTree& tree);

  // Appends an output of `cells` elements, and what it takes to compute it.
  absl::Status AddReduce(const Feeds& feeds, const Recipe& recipe, int64_t cells);

  Program Build() && { return std::move(program_); }

 private:
  absl::StatusOr<int32_t> AddOutput(DType dtype, int64_t elements);
  ReduceStep& StepFor(const Feeds& feeds, int64_t cells);

  const InputTree& tree_;
  Program program_;
  int64_t output_elements_ = 0;
  absl::flat_hash_map<Feeds, size_t> steps_;
};

}  // namespace tdreduce
