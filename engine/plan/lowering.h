#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/plan/axes.h"
#include "engine/plan/input_tree.h"
#include "engine/plan/plan.h"
#include "engine/plan/program_builder.h"

// What the planners of all calls that take Reductions have in common.
namespace tdreduce {

// One reduction of one input, on its way into a program.
struct Lowering {
  const Reduction& reduction;
  const InputTree& tree;
  const InputTree::Selection& selection;
  ProgramBuilder& builder;

  absl::StatusOr<Recipe> RecipeFor(DType input) const {
    return MakeRecipe(reduction, input, builder.has_weights() && !reduction.ignore_weights);
  }

  // The key with the reduction's prefix and suffix.
  std::string Renamed(std::string_view key) const;

  // A result laid out like the selected part of the input below `node`. `dict_at` gives each dict
  // without its entries. Errors of `leaf_at` are given the leaf's key path.
  absl::StatusOr<Value> MapLeaves(int32_t node, absl::FunctionRef<TensorDict(int32_t)> dict_at,
                                  absl::FunctionRef<absl::StatusOr<Tensor>(int32_t)> leaf_at) const;
};

// The name of each result. Refuses no reductions, too many, and two of one name.
absl::StatusOr<std::vector<std::string>> NamesOf(std::span<const Reduction> reductions);

// Refuses options that do not apply to the op, or to this kind of input.
absl::Status CheckReduction(const Reduction& reduction, bool has_weights, bool input_is_dict);

// Validates the input, the weighting, and the names, options and keys of the reductions, reserves
// the memory for all of them, and calls `lower` for each in turn.
absl::StatusOr<Plan> PlanEach(const Value& input, const OperandUse& use, const Weighting& weighting,
                              const Reserve& reserve,
                              absl::FunctionRef<absl::StatusOr<Value>(const Lowering&)> lower);

}  // namespace tdreduce
