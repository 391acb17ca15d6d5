#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "engine/graph/dataflow/folds.h"
#include "engine/graph/trace/index.h"
#include "engine/graph/trace/tracer.h"
#include "engine/plan/axes.h"
#include "engine/plan/plan.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::graph {
namespace {

// The shape of what an index picks from a leaf.
absl::StatusOr<Shape> GatheredShape(const Shape& leaf, const Shape& index, size_t dim) {
  const auto refuse = [&](const auto&... cause) {
    return Invalid("an index of shape ", FormatShape(index), " ", cause..., " the input of shape ",
                   FormatShape(leaf));
  };
  if (index.size() > std::max<size_t>(leaf.size(), 1)) return refuse("has more dims than");
  for (size_t d = 0; d < index.size(); ++d) {
    if (d != dim && index[d] > leaf[d]) return refuse("is larger on dim ", d, " than");
  }
  Shape shape = index;
  for (size_t d = std::max<size_t>(index.size(), 1); d < leaf.size(); ++d) shape.push_back(leaf[d]);
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(shape).status());
  return shape;
}

// Whether the routing picks one element from every line along the dim, as labels pick from logits.
bool PicksOnePerLine(const Routing& routing, const SegmentStep& step, int64_t length) {
  const auto is_long_dim = [](const Routing::Axis& axis) {
    return axis.segment_stride == 0 && axis.size > 1;
  };
  return std::ranges::none_of(routing.axes, is_long_dim) && routing.routed_rows == step.rows &&
         routing.routed_rows * length == routing.segments;
}

// The gradient of such a gather. Nothing is summed, so it is a formula that fuses with its readers.
Expr PutBack(Expr g, const SegmentStep& step, int64_t length) {
  Dataflow& flow = g.flow();
  const Routing& routing = flow.routing(step.routing);
  Runs of_place = {{step.outer, 0}};
  Runs of_index = {{step.outer, 0}};
  Runs of_gradient = {{step.outer, step.rows * step.inner}};
  for (const Routing::Axis& axis : routing.axes) {
    const bool is_dim = axis.segment_stride == 0;
    const int64_t size = is_dim ? length : axis.size;
    of_place.push_back({size, is_dim ? 1 : 0});
    of_index.push_back({size, is_dim ? 0 : axis.index_stride});
    of_gradient.push_back({size, is_dim ? 0 : axis.row_stride * step.inner});
  }
  of_place.push_back({step.inner, 0});
  of_index.push_back({step.inner, 0});
  of_gradient.push_back({step.inner, 1});
  const Expr index = Spread({flow, routing.index}, of_index);
  return Select(Equal(Position(flow, of_place), index), Spread(g, of_gradient), 0);
}

// The sum of the gradients of the elements that were picked from each place.
Expr SumBack(Expr g, SegmentStep step, int64_t length) {
  if (PicksOnePerLine(g.flow().routing(step.routing), step, length))
    return PutBack(g, step, length);
  step.source.input = g.id();
  return Fold(g.flow(), std::move(step), kPreciseSum);
}

// Plans the scatter that is a gather's transpose. The caller asked for no sum, so its errors lose
// the name of that reduction.
absl::StatusOr<Plan> PlanTranspose(const Value& input, const Value& src, const Scatter& scatter,
                                   const Tracer& tracer) {
  absl::StatusOr<Plan> plan = PlanScatterReduce(input, src, scatter, tracer.reserve());
  if (!absl::IsInvalidArgument(plan.status())) return plan;
  return Invalid(absl::StripPrefix(plan.status().message(), R"(reduction "sum": )"));
}

}  // namespace

// A gather is the transpose of the scatter that sums its result back into the input. So that one is
// planned: it checks the index and routes the rows, and it is the gradient.
absl::StatusOr<Symbol> Trace(const nodes::Gather& node, Tracer& tracer) {
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, tracer.Use(node.input, "the input"));
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* index, UseIndex(node.index, tracer));
  const Shape& index_shape = index->tensor()->shape;
  TDREDUCE_ASSIGN_OR_RETURN(const DimSet dim,
                            ResolveDims({&node.dim, 1}, std::max<size_t>(index_shape.size(), 1)));
  Scatter scatter{.dim = std::countr_zero(dim), .index = *index->tensor()};
  TDREDUCE_ASSIGN_OR_RETURN(
      const Symbol gathered, ChangeLeaves(*input, [&](Tensor& leaf, Variable&) -> absl::Status {
        TDREDUCE_ASSIGN_OR_RETURN(leaf.shape, GatheredShape(leaf.shape, index_shape, scatter.dim));
        return absl::OkStatus();
      }));
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol src, ChangeLeaves(gathered, [&](Tensor& leaf, Variable&) {
                              if (index_shape.empty()) leaf.shape.insert(leaf.shape.begin(), 1);
                              return absl::OkStatus();
                            }));
  if (src.tensor() != nullptr) {
    scatter.index_shape = src.tensor()->shape;
    scatter.index.shape.resize(scatter.index_shape.size(), 1);
  }
  TDREDUCE_ASSIGN_OR_RETURN(const Plan plan,
                            PlanTranspose(input->value, src.value, scatter, tracer));
  TDREDUCE_ASSIGN_OR_RETURN(const Variable bounded,
                            Bounded(*index, ScatterBound(input->value, scatter), tracer));

  Dataflow& flow = tracer.flow();
  std::vector<int32_t> routings;
  for (Routing routing : plan.program.routings) {
    routing.index = bounded.value.id();
    routings.push_back(flow.AddRouting(std::move(routing)));
  }
  auto planned = plan.program.segment_steps.begin();  // One for each leaf that is not empty.
  std::vector<int64_t> lengths;
  ForEachLeaf(input->value, [&](const Tensor& leaf) {
    lengths.push_back(leaf.shape.empty() ? 1 : leaf.shape[scatter.dim]);
  });
  auto next_length = lengths.begin();
  return ChangeLeaves(gathered, [&](Tensor& leaf, Variable& variable) {
    const Variable whole = variable;
    const int64_t length = *next_length++;
    const SegmentStep* scattering = whole.value.elements() > 0 ? &*planned++ : nullptr;
    if (leaf.elements() == 0 || scattering == nullptr) {
      variable = {{flow, flow.AddEmpty(leaf.dtype)}};
      return absl::OkStatus();
    }
    const SegmentStep step{routings[scattering->routing], scattering->outer, scattering->rows,
                           scattering->inner};
    variable = {ToRows(whole.value, step)};
    if (whole.active()) {
      variable = tracer.tape().Record(variable.value, [whole, step, length](Expr g, Tape& tape) {
        tape.Add(whole, SumBack(g, step, length));
      });
    }
    return tracer.meter().Charge();
  });
}

}  // namespace tdreduce::graph
