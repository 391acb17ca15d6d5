#include "engine/plan/segment/segment_plan.h"

#include <bit>
#include <optional>
#include <utility>

#include "engine/plan/lowering.h"
#include "engine/plan/segment/segment_index.h"
#include "engine/plan/select/select_plan.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

bool IsSoftmax(const Reduction& reduction) {
  return InfoOf(reduction.op).kind == OpInfo::kNormalization;
}

absl::Status CheckSegmentOptions(const Reduction& reduction) {
  if (reduction.approx) return Invalid("the quantiles of segments are exact; leave approx out");
  if (IsWide(reduction) || InfoOf(reduction.op).kind == OpInfo::kScan) {
    return Invalid(OpName(reduction.op), " is not available for segments");
  }
  const auto* scope = std::get_if<Scope>(&reduction.axes);
  if (scope == nullptr || *scope != Scope::kAll || reduction.keepdim || reduction.across_leaves) {
    return Invalid("axes, keepdim and across_leaves do not apply to segments");
  }
  return absl::OkStatus();
}

class SegmentPlanner {
 public:
  SegmentPlanner(const Axes& axis, SegmentIndex index) : axis_(axis), index_(std::move(index)) {}

  absl::StatusOr<Value> Lower(const Lowering& lowering) {
    TDREDUCE_RETURN_IF_ERROR(CheckSegmentOptions(lowering.reduction));
    TDREDUCE_ASSIGN_OR_RETURN(
        const ResolvedAxes axes,
        ResolvedAxes::Make(axis_, lowering.tree, lowering.selection, /*pooled=*/false));
    const auto dict_at = [&](int32_t node) {
      if (IsSoftmax(lowering.reduction)) return lowering.tree.EmptyDictLike(node);
      TensorDict dict = axes.ReducedDict(lowering.tree, node, /*keepdim=*/true);
      for (size_t dim = 0; dim < dict.batch_size.size(); ++dim) {
        if (HasDim(axes.reduced(node), dim)) dict.batch_size[dim] = index_.count();
      }
      AddQuantileDim(lowering.reduction, dict);
      return dict;
    };
    return lowering.MapLeaves(
        0, dict_at, [&](int32_t leaf) { return LowerLeaf(lowering, leaf, axes.reduced(leaf)); });
  }

 private:
  absl::StatusOr<Tensor> LowerLeaf(const Lowering& lowering, int32_t node, DimSet dims) {
    const Tensor& leaf = *lowering.tree[node].tensor;
    dims &= FirstDims(leaf.shape.size());
    const int64_t rows = index_.rows();
    TDREDUCE_RETURN_IF_ERROR(CheckSegmentAxis(dims, leaf.shape));
    TDREDUCE_RETURN_IF_ERROR(CheckSegmentRows(dims, leaf.shape, rows));
    const int dim = std::countr_zero(dims);
    if (const AlignedOperand& mask = lowering.builder.mask(); mask.present()) {
      TDREDUCE_ASSIGN_OR_RETURN(const Tensor aligned, mask.Aligned(lowering.tree, node));
      TDREDUCE_RETURN_IF_ERROR(index_.CheckMask(aligned, dim));
    }
    TDREDUCE_ASSIGN_OR_RETURN(const Recipe recipe, lowering.RecipeFor(leaf.dtype));
    Tensor result{recipe.dtype, leaf.shape};
    const bool is_softmax = IsSoftmax(lowering.reduction);
    if (!is_softmax) result.shape[dim] = index_.count();
    const auto [outer, inner] = OuterAndInner(leaf.shape, dim);
    if (!routing_ && outer > 0 && inner > 0 && result.shape[dim] > 0) {
      routing_ = lowering.builder.AddRouting(index_);
    }
    if (InfoOf(lowering.reduction.op).kind == OpInfo::kSelection) {
      SelectStep step = SelectStepFor(lowering.reduction, leaf.dtype, FitsFloat32(leaf.dtype));
      step.segments = {.count = index_.count(), .inner = inner};
      if (!lowering.reduction.quantiles.empty()) {
        result.shape.insert(result.shape.begin(), std::ssize(step.q));
      }
      TDREDUCE_RETURN_IF_ERROR(
          lowering.builder.AddSelect({{node, dims}}, recipe, std::move(step), result, routing_));
      return result;
    }
    const SegmentStep step{routing_.value_or(0), outer, rows, inner, {lowering.tree[node].leaf}};
    const bool logarithm = lowering.reduction.op == Op::kLogSoftmax;
    TDREDUCE_RETURN_IF_ERROR(
        is_softmax ? lowering.builder.AddSegmentSoftmax(
                         {node, dims}, recipe, {.cells = step, .logarithm = logarithm}, result)
                   : lowering.builder.AddSegment({node, dims}, recipe, step, result));
    return result;
  }

  const Axes& axis_;
  SegmentIndex index_;
  std::optional<int32_t> routing_;  // Added with the first step that needs it.
};

}  // namespace

absl::Status CheckSegmentAxis(DimSet dims, const Shape& shape) {
  if (std::has_single_bit(dims)) return absl::OkStatus();
  return Invalid("segments lie along exactly one dim, but the axis names ", std::popcount(dims),
                 " of shape ", FormatShape(shape));
}

absl::Status CheckSegmentRows(DimSet dims, const Shape& shape, int64_t rows) {
  const int dim = std::countr_zero(dims);
  if (shape[dim] == rows) return absl::OkStatus();
  return Invalid("dim ", dim, " of shape ", FormatShape(shape), " has size ", shape[dim],
                 ", but the index has ", rows, " elements");
}

absl::StatusOr<Plan> PlanSegmentReduce(const Value& input, const Segments& segments,
                                       std::span<const Reduction> reductions,
                                       const Weighting& weighting, const Reserve& reserve) {
  TDREDUCE_ASSIGN_OR_RETURN(SegmentIndex index,
                            SegmentIndex::Make(segments, weighting.mask.has_value(), reserve));
  SegmentPlanner planner(segments.axis, std::move(index));
  return PlanEach(input, {reductions, &segments.axis}, weighting, reserve,
                  [&](const Lowering& lowering) { return planner.Lower(lowering); });
}

}  // namespace tdreduce
