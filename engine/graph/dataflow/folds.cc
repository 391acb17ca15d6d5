#include "engine/graph/dataflow/folds.h"

#include <algorithm>
#include <utility>

namespace tdreduce::graph {
namespace {

ReduceStep StepOver(Expr x, Layout layout) {
  return {layout.cells, layout.samples, {StepSource{x.id(), std::move(layout)}}};
}

// A walk over a segment step's source, seen as [outer, a dim for each axis, rest, inner]. Where src
// is larger than the index, an axis's dim is longer than the axis, or `rest` is longer than 1.
template <class StrideOf>
Runs WalkOverRows(const SegmentStep& step, const Routing& routing, int64_t outer_stride,
                  StrideOf stride_of, int64_t rest_stride, int64_t inner_stride) {
  Runs walk = {{step.outer, outer_stride}};
  int64_t rows = step.rows;
  for (const Routing::Axis& axis : routing.axes) {
    walk.push_back({rows / axis.row_stride, stride_of(axis)});
    rows = axis.row_stride;
  }
  walk.insert(walk.end(), {{rows, rest_stride}, {step.inner, inner_stride}});
  return walk;
}

}  // namespace

Expr Fold(Dataflow& flow, Step step, const Statistic& statistic, const Finish& finish) {
  int64_t cells = 0;
  if (auto* reduce = std::get_if<ReduceStep>(&step)) {
    reduce->statistics = {statistic};
    reduce->sinks = {{.finish = finish}};
    cells = reduce->cells;
  } else {
    auto& segments = std::get<SegmentStep>(step);
    segments.statistics = {statistic};
    segments.sinks = {{.finish = finish}};
    cells = segments.outer * flow.routing(segments.routing).segments * segments.inner;
  }
  return {flow, flow.AddStep(std::move(step), DType::kFloat64, cells)};
}

Expr AnyOf(Expr x) {
  const int64_t shape[] = {x.elements()};
  return Less(0, Fold(x.flow(), StepOver(x, MakeLayout(shape, 1)), {.term = Term::kIsNonzero}));
}

Expr SumOfRepeats(Expr x, const Runs& walk) {
  Shape shape;
  DimSet repeated = 0;
  for (const Run& run : Compact(walk)) {
    if (run.stride == 0) repeated |= DimSet{1} << shape.size();
    shape.push_back(run.size);
  }
  return repeated == 0 ? x : Fold(x.flow(), StepOver(x, MakeLayout(shape, repeated)), kPreciseSum);
}

Runs CellWalk(const Layout& layout) {
  // Each run of the source by its stride there, with its stride among the cells.
  absl::InlinedVector<std::pair<int64_t, Run>, 4> runs;
  int64_t stride = layout.cells;
  for (const Run& run : layout.kept)
    runs.emplace_back(run.stride, Run{run.size, stride /= run.size});
  for (const Run& run : layout.reduced) runs.emplace_back(run.stride, Run{run.size, 0});
  std::ranges::sort(runs, std::greater(), [](const auto& run) { return run.first; });
  Runs walk;
  for (const auto& [source_stride, run] : runs) walk.push_back(run);
  return walk;
}

int64_t IndexBound(const Routing& routing) {
  int64_t segments = routing.segments;
  for (const Routing::Axis& axis : routing.axes) {
    if (axis.segment_stride == 0) break;
    segments = axis.segment_stride;
  }
  return segments / routing.segments_per_index;
}

Expr UnmaskedStrays(Expr stray, Expr mask, const SegmentStep& step) {
  return And(Spread(mask, step.source.mask.runs),
             Spread(stray, {{step.outer, 0}, {step.rows, 1}, {step.inner, 0}}));
}

Expr IsRouted(Dataflow& flow, const SegmentStep& step) {
  const Routing& routing = flow.routing(step.routing);
  if (routing.routed_rows == step.rows) {
    return IntegerConstant(flow, 0, step.outer * step.rows * step.inner).Truth(true);
  }
  const auto coordinate = [&](const Routing::Axis* wanted) {
    const auto stride_of = [&](const Routing::Axis& axis) { return &axis == wanted ? 1 : 0; };
    return Position(flow, WalkOverRows(step, routing, 0, stride_of, wanted == nullptr ? 1 : 0, 0));
  };
  Expr routed = Equal(coordinate(nullptr), 0);
  for (const Routing::Axis& axis : routing.axes) {
    routed = And(routed, Less(coordinate(&axis), routed.Integer(axis.size)));
  }
  return routed;
}

Expr ToRows(Expr cells, const SegmentStep& step) {
  Dataflow& flow = cells.flow();
  const Routing& routing = flow.routing(step.routing);
  const Expr stored_index(flow, routing.index);
  const Runs index_walk = WalkOverRows(
      step, routing, 0, [](const Routing::Axis& axis) { return axis.index_stride; }, 0, 0);
  const auto cell_stride = [&](const Routing::Axis& axis) {
    return axis.segment_stride * step.inner;
  };
  const Runs walk = WalkOverRows(step, routing, routing.segments * step.inner, cell_stride, 0, 1);
  const Run dim{IndexBound(routing), routing.segments_per_index * step.inner};
  if (routing.routed_rows == step.rows) {
    return TakeAlong(cells, walk, dim, Spread(stored_index, index_walk));
  }
  const Expr routed = IsRouted(flow, step);
  const Expr index = Take(stored_index, Select(routed, Position(flow, index_walk), 0));
  return Take(cells, Select(routed, Position(flow, walk) + index * index.Integer(dim.stride), 0));
}

}  // namespace tdreduce::graph
