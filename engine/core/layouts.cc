#include "engine/core/layouts.h"

#include "engine/plan/axes.h"
#include "engine/support/status.h"

namespace tdreduce::core {

absl::StatusOr<std::vector<LeafLayout>> LayoutsOf(const ReduceRequest& request,
                                                  const Reserve& reserve) {
  InputTree tree(request.input);
  const Axes* const segment_axis = request.segments ? &request.segments->axis : nullptr;
  TDREDUCE_ASSIGN_OR_RETURN(
      const Alignments alignments,
      AlignWeighting(tree, request.weighting, {request.reductions, segment_axis}));
  const auto& [mask, weights, reset] = alignments;
  TDREDUCE_RETURN_IF_ERROR(reserve(static_cast<int64_t>(
      tree.size() * (2 * sizeof(LeafLayout) + request.reductions.size() * sizeof(DimSet)))));

  std::vector<LeafLayout> layouts;
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (tree[node].tensor == nullptr) continue;
    layouts.push_back({mask ? mask->layouts(node) : OperandDims(),
                       weights ? weights->layouts(node) : OperandDims(),
                       std::vector<DimSet>(request.reductions.size()),
                       reset ? reset->layouts(node) : OperandDims()});
  }
  for (size_t i = 0; i < request.reductions.size(); ++i) {
    const Reduction& reduction = request.reductions[i];
    const InputTree::Selection selection = tree.SelectPresent(reduction.select, reduction.exclude);
    TDREDUCE_ASSIGN_OR_RETURN(
        const ResolvedAxes axes,
        ResolvedAxes::Make(segment_axis != nullptr ? *segment_axis : reduction.axes, tree,
                           selection, reduction.across_leaves));
    for (int32_t node = 0; node < tree.size(); ++node) {
      const Tensor* const leaf = tree[node].tensor;
      if (leaf == nullptr || !selection[node]) continue;
      layouts[tree[node].leaf].reduced[i] = axes.reduced(node) & FirstDims(leaf->shape.size());
    }
  }
  return layouts;
}

}  // namespace tdreduce::core
