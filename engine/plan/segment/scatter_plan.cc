#include <bit>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/plan/index_survey.h"
#include "engine/plan/lowering.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// As in torch, a scalar stands for one element along one dim.
Shape AtLeastOneDim(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

// The four shapes of one scatter, all of one rank.
struct Shapes {
  Shape input;
  Shape src;
  Shape index;
  Shape stored;  // Of the index's elements: 1 wherever it is repeated.
  size_t dim = 0;

  // Along such a dim, whole slices of src travel together.
  bool PassesThrough(size_t d) const {
    return d != dim && stored[d] == 1 && index[d] == src[d] && index[d] == input[d];
  }
};

absl::Status CheckIndexShape(const Scatter& scatter) {
  const Shape& full = scatter.index_shape;
  if (full.empty()) return absl::OkStatus();
  if (const auto count = CheckedElements(full); !count.ok())
    return Within("index_shape", count.status());
  const auto repeats = [](int64_t stored, int64_t size) { return stored == 1 || stored == size; };
  if (std::ranges::equal(scatter.index.shape, full, repeats)) return absl::OkStatus();
  return Invalid("an index of shape ", FormatShape(scatter.index.shape),
                 " cannot be repeated to fill the index_shape ", FormatShape(full));
}

absl::Status CheckSizes(const Shapes& shapes) {
  const auto describe = [&] {
    return absl::StrCat("index ", FormatShape(shapes.index), ", src ", FormatShape(shapes.src),
                        " and input ", FormatShape(shapes.input));
  };
  if (shapes.src.size() != shapes.input.size() || shapes.index.size() != shapes.input.size()) {
    return Invalid("the ranks of ", describe(), " differ");
  }
  for (size_t d = 0; d < shapes.index.size(); ++d) {
    const bool over_src = shapes.index[d] > shapes.src[d];
    if (over_src || (d != shapes.dim && shapes.index[d] > shapes.input[d])) {
      return Invalid("of ", describe(), ", index is larger than ", over_src ? "src" : "input",
                     " on dim ", d);
    }
  }
  return absl::OkStatus();
}

// Takes the dims that pass through as `outer` and `inner`, and routes the rest.
Routing Route(const Shapes& shapes, SegmentStep& step) {
  size_t begin = 0;
  size_t end = shapes.index.size();
  while (shapes.PassesThrough(begin)) step.outer *= shapes.index[begin++];
  while (shapes.PassesThrough(end - 1)) step.inner *= shapes.index[--end];
  Routing routing{.routed_rows = 1};
  int64_t index_stride = 1;
  step.rows = 1;
  for (size_t d = end; d-- > begin;) {
    if (d == shapes.dim) routing.segments_per_index = routing.segments;
    if (shapes.index[d] > 1 || d == shapes.dim) {
      routing.axes.insert(routing.axes.begin(),
                          {shapes.index[d], shapes.stored[d] == 1 ? 0 : index_stride, step.rows,
                           d == shapes.dim ? 0 : routing.segments});
    }
    routing.routed_rows *= shapes.index[d];
    routing.segments *= shapes.input[d];
    step.rows *= shapes.src[d];
    index_stride *= shapes.stored[d];
  }
  return routing;
}

class ScatterPlanner {
 public:
  ScatterPlanner(const Value& src, const Scatter& scatter, const IndexSurvey& survey, size_t dim)
      : src_tree_(src), scatter_(scatter), survey_(survey), dim_(dim) {}

  absl::StatusOr<Value> Lower(const Lowering& lowering) {
    const InputTree& tree = lowering.tree;
    TDREDUCE_ASSIGN_OR_RETURN(const std::vector<int32_t> twins,
                              tree.Twins("the input", src_tree_, "src"));
    index_input_ = lowering.builder.AddInput(scatter_.index);
    return lowering.MapLeaves(
        0, [&](int32_t node) { return tree.EmptyDictLike(node); },
        [&](int32_t leaf) { return LowerLeaf(lowering, leaf, *src_tree_[twins[leaf]].tensor); });
  }

 private:
  absl::StatusOr<Tensor> LowerLeaf(const Lowering& lowering, int32_t node, const Tensor& src) {
    const Tensor& input = *lowering.tree[node].tensor;
    TDREDUCE_ASSIGN_OR_RETURN(const Recipe recipe,
                              MakeScatterRecipe(scatter_.op, input.dtype, src.dtype));
    const Shape& index = scatter_.index_shape.empty() ? scatter_.index.shape : scatter_.index_shape;
    Shapes shapes{AtLeastOneDim(input.shape), AtLeastOneDim(src.shape), AtLeastOneDim(index),
                  AtLeastOneDim(scatter_.index.shape), dim_};
    while (node != 0 && shapes.index.size() < shapes.src.size()) {
      const size_t d = shapes.index.size();
      if (d >= shapes.input.size() || shapes.src[d] != shapes.input[d]) {
        return Invalid("src ", FormatShape(src.shape), " and input ", FormatShape(input.shape),
                       " must agree on the dims that the index lacks");
      }
      shapes.index.push_back(shapes.src[d]);
      shapes.stored.push_back(1);
    }

    SegmentStep step{.source = {lowering.builder.AddInput(src)},
                     .self = lowering.tree[node].leaf,
                     .include_self = !scatter_.exclude_self};
    Routing routing{.axes = {{0}}};
    if (std::ranges::count(index, 0) > 0) {
      step.inner = input.elements();  // One segment that receives nothing: a copy.
    } else {
      TDREDUCE_RETURN_IF_ERROR(CheckSizes(shapes));
      TDREDUCE_RETURN_IF_ERROR(survey_.CheckBelow(shapes.input[dim_]));
      if (input.elements() > 0) routing = Route(shapes, step);
    }
    Tensor result{input.dtype, input.shape};
    if (result.elements() > 0) step.routing = Share(std::move(routing), lowering.builder);
    TDREDUCE_RETURN_IF_ERROR(
        lowering.builder.AddSegment({node, 0}, recipe, std::move(step), result));
    return result;
  }

  // Leaves that are routed alike are grouped once.
  int32_t Share(Routing routing, ProgramBuilder& builder) {
    std::vector<int64_t> key = {routing.segments, routing.segments_per_index};
    for (const Routing::Axis& axis : routing.axes) {
      key.insert(key.end(), {axis.size, axis.index_stride, axis.row_stride, axis.segment_stride});
    }
    const auto [known, is_new] = routings_.try_emplace(std::move(key));
    if (!is_new) return known->second;
    const Routing::Axis& axis = routing.axes.front();
    routing.index = index_input_;
    routing.sorted = survey_.sorted() && routing.axes.size() == 1 && axis.index_stride == 1 &&
                     axis.row_stride == 1 && routing.segments_per_index == 1;
    return known->second = builder.AddRouting(std::move(routing));
  }

  InputTree src_tree_;
  const Scatter& scatter_;
  const IndexSurvey& survey_;
  const size_t dim_;
  int32_t index_input_ = 0;
  absl::flat_hash_map<std::vector<int64_t>, int32_t> routings_;
};

}  // namespace

absl::StatusOr<Plan> PlanScatterReduce(const Value& input, const Value& src, const Scatter& scatter,
                                       const Reserve& reserve) {
  TDREDUCE_RETURN_IF_ERROR(
      MakeScatterRecipe(scatter.op, DType::kFloat32, DType::kFloat32).status());
  if (const absl::Status status = ValidateValue(src); !status.ok()) return Within("src", status);
  TDREDUCE_ASSIGN_OR_RETURN(const IndexSurvey survey, IndexSurvey::Make(scatter.index));
  TDREDUCE_RETURN_IF_ERROR(CheckIndexShape(scatter));
  // An empty index may have any shape, so `dim` counts among a plain input's dims. The leaves of a
  // dict may differ in rank, so there it counts among the index's.
  const auto* tensor = std::get_if<Tensor>(&input);
  const Shape& dims_of = tensor != nullptr ? tensor->shape : scatter.index.shape;
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(dims_of).status());
  TDREDUCE_ASSIGN_OR_RETURN(const DimSet dim,
                            ResolveDims({&scatter.dim, 1}, AtLeastOneDim(dims_of).size()));
  ScatterPlanner planner(src, scatter, survey, std::countr_zero(dim));
  const Reduction reduction{.op = scatter.op};
  return PlanEach(input, {{&reduction, 1}}, {}, reserve,
                  [&](const Lowering& lowering) { return planner.Lower(lowering); });
}

}  // namespace tdreduce
