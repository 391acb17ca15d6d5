#include "engine/plan/segment_plan.h"

#include <bit>
#include <optional>

#include "engine/plan/index_survey.h"
#include "engine/plan/lowering.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

absl::Status CheckSegmentOptions(const Reduction& reduction) {
  if (!IsMergeable(reduction.op)) {
    return Invalid(OpName(reduction.op), " is not available for segments");
  }
  const auto* scope = std::get_if<Scope>(&reduction.axes);
  if (scope == nullptr || *scope != Scope::kAll || reduction.keepdim || reduction.across_leaves) {
    return Invalid("axes, keepdim and across_leaves do not apply to segments");
  }
  return absl::OkStatus();
}

// Graph libraries give a node without neighbours 0, where the op itself has no value.
bool FillsWithZero(Op op) {
  return op == Op::kMean || op == Op::kVar || op == Op::kStd || op == Op::kAmin || op == Op::kAmax;
}

class SegmentPlanner {
 public:
  SegmentPlanner(const Segments& segments, int64_t count, bool sorted)
      : segments_(segments), count_(count), sorted_(sorted) {}

  absl::StatusOr<Value> Lower(const Lowering& lowering) {
    TDREDUCE_RETURN_IF_ERROR(CheckSegmentOptions(lowering.reduction));
    TDREDUCE_ASSIGN_OR_RETURN(
        const ResolvedAxes axes,
        ResolvedAxes::Make(segments_.axis, lowering.tree, lowering.selection, /*pooled=*/false));
    const auto dict_at = [&](int32_t node) {
      TensorDict dict = axes.ReducedDict(lowering.tree, node, /*keepdim=*/true);
      for (size_t dim = 0; dim < dict.batch_size.size(); ++dim) {
        if (HasDim(axes.reduced(node), dim)) dict.batch_size[dim] = count_;
      }
      return dict;
    };
    return lowering.MapLeaves(
        0, dict_at, [&](int32_t leaf) { return LowerLeaf(lowering, leaf, axes.reduced(leaf)); });
  }

 private:
  absl::StatusOr<Tensor> LowerLeaf(const Lowering& lowering, int32_t node, DimSet dims) {
    const Tensor& leaf = *lowering.tree[node].tensor;
    dims &= FirstDims(leaf.shape.size());
    const int64_t rows = segments_.index.elements();
    TDREDUCE_RETURN_IF_ERROR(CheckSegmentAxis(dims, leaf.shape));
    TDREDUCE_RETURN_IF_ERROR(CheckSegmentRows(dims, leaf.shape, rows));
    const int dim = std::countr_zero(dims);
    TDREDUCE_ASSIGN_OR_RETURN(Recipe recipe, lowering.RecipeFor(leaf.dtype));
    recipe.finish.fills |= FillsWithZero(lowering.reduction.op);
    Tensor result{recipe.dtype, leaf.shape};
    result.shape[dim] = count_;
    const auto [outer, inner] = OuterAndInner(leaf.shape, dim);
    if (!routing_ && outer > 0 && inner > 0 && count_ > 0) {
      routing_ = lowering.builder.AddRouting({.index = lowering.builder.AddInput(segments_.index),
                                              .axes = {{rows, 1, 1, 0}},
                                              .routed_rows = rows,
                                              .segments = count_,
                                              .sorted = sorted_});
    }
    const SegmentStep step{routing_.value_or(0), outer, rows, inner, {lowering.tree[node].leaf}};
    TDREDUCE_RETURN_IF_ERROR(lowering.builder.AddSegment({node, dims}, recipe, step, result));
    return result;
  }

  const Segments& segments_;
  const int64_t count_;
  const bool sorted_;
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

absl::StatusOr<SegmentSurvey> SurveySegments(const Segments& segments) {
  if (segments.index.shape.size() != 1) {
    return Invalid("the index has the shape ", FormatShape(segments.index.shape),
                   "; expected one dim");
  }
  TDREDUCE_ASSIGN_OR_RETURN(const IndexSurvey survey, IndexSurvey::Make(segments.index));
  const std::optional<int64_t> count =
      segments.num_segments ? segments.num_segments : survey.tightest_bound();
  if (!count) return Invalid("num_segments is needed when the index comes without elements");
  if (*count < 0) return Invalid("num_segments is ", *count, "; expected 0 or more");
  TDREDUCE_RETURN_IF_ERROR(survey.CheckBelow(*count));
  return SegmentSurvey{*count, survey.sorted()};
}

absl::StatusOr<Plan> PlanSegmentReduce(const Value& input, const Segments& segments,
                                       std::span<const Reduction> reductions,
                                       const Weighting& weighting, const Reserve& reserve) {
  TDREDUCE_ASSIGN_OR_RETURN(const SegmentSurvey survey, SurveySegments(segments));
  SegmentPlanner planner(segments, survey.count, survey.sorted);
  return PlanEach(input, reductions, weighting, reserve,
                  [&](const Lowering& lowering) { return planner.Lower(lowering); });
}

}  // namespace tdreduce
