#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/input_tree.h"
#include "engine/tensor/layout.h"
#include "tdreduce/reduction.h"

namespace tdreduce {

// Dims of a shape or batch size, as the caller wrote them. Errors say what the range was.
absl::StatusOr<DimSet> ResolveDims(std::span<const int64_t> dims, size_t rank);

// Drops the reduced items of a shape or a list of dim names.
template <class List>
List DropDims(const List& list, DimSet reduced) {
  List result;
  for (size_t dim = 0; dim < list.size(); ++dim) {
    if (!HasDim(reduced, dim)) result.push_back(list[dim]);
  }
  return result;
}

Shape ReducedShape(const Shape& shape, DimSet reduced, bool keepdim);

// What Axes mean for each selected node of one input.
class ResolvedAxes {
 public:
  // With `pooled`, feature dims are those after the root's batch size, not the holding dict's.
  static absl::StatusOr<ResolvedAxes> Make(const Axes& axes, const InputTree& tree,
                                           const InputTree::Selection& selection, bool pooled);

  // The reduced dims of a leaf's shape or a dict's batch size.
  DimSet reduced(int32_t node) const { return nodes_[node].reduced; }

  // A dict's batch size and dim names after the reduction, without entries.
  TensorDict ReducedDict(const InputTree& tree, int32_t node, bool keepdim) const;

 private:
  struct NodeDims {
    DimSet reduced = 0;
    // Negative leaf dims can hit a batch dim in some leaves only. It is then no batch dim of the
    // result, and neither are those after it.
    DimSet disputed = 0;
  };

  absl::Status ResolveLeafDims(std::span<const int64_t> dims, const InputTree& tree,
                               const InputTree::Selection& selection);

  std::vector<NodeDims> nodes_;
};

}  // namespace tdreduce
