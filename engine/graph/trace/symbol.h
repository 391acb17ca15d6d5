#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/graph/autodiff/tape.h"
#include "tdreduce/tensor.h"

namespace tdreduce::graph {

// The value of an input or a node while a graph is traced: a tensor or a dict, with an array of the
// dataflow for each leaf.
struct Symbol {
  // Keys, shapes and dtypes as the caller sees them. Only the caller's own leaves are IsGiven.
  Value value;
  // One for each leaf, in order. An integer has its leaf's dtype. A float may have any float dtype,
  // and so more precision than its leaf.
  std::vector<Variable> leaves;

  const Tensor* tensor() const { return std::get_if<Tensor>(&value); }
};

// A copy in which `change` has been applied to each leaf, in order. Errors are given the leaf's key
// path. Batch sizes follow the new shapes, and lose the dims on which these disagree.
absl::StatusOr<Symbol> ChangeLeaves(const Symbol& symbol,
                                    absl::FunctionRef<absl::Status(Tensor&, Variable&)> change);

// A leaf of a symbol, with the number of batch dims of the dict that holds it.
struct Leaf {
  const Tensor* tensor = nullptr;
  Variable variable;
  size_t batch_rank = 0;
};

// The leaves of `other` in the order of those of `symbol`, which must have the same keys.
absl::StatusOr<std::vector<Leaf>> LeavesLike(const Symbol& symbol, const char* name,
                                             const Symbol& other, const char* other_name);

}  // namespace tdreduce::graph
