#include "engine/core/tiling/segment_view.h"

#include <utility>

namespace tdreduce::core {

SegmentView::SegmentView(const SegmentStep& step, const Routing& routing) {
  const int64_t inner = step.inner;
  dims.push_back({step.outer, step.outer, step.rows * inner, 0, routing.segments * inner});
  int64_t segments = routing.segments;  // For each position on the dims so far.
  for (const Routing::Axis& axis : routing.axes) {
    if (axis.segment_stride == 0) routed = dims.size();
    const int64_t stride =
        axis.segment_stride == 0 ? routing.segments_per_index : axis.segment_stride;
    dims.push_back({axis.size, std::exchange(segments, stride) / stride, axis.row_stride * inner,
                    axis.index_stride, stride * inner});
  }
  dims.push_back({1, segments, 0, 0, inner});
  dims.push_back({inner, inner, 1, 0, 1});
}

Window SegmentView::WindowOf(const Part& part, int64_t Dim::*stride) const {
  Window window;
  for (size_t d = dims.size(); d-- > 0;) {
    if (dims[d].*stride != 0) window = part[d].Around(window, dims[d].*stride);
  }
  return window;
}

std::optional<SegmentView::Part> SegmentView::PartFor(const Window& results) const {
  Part part;
  for (const Dim& dim : dims) {
    Runs coordinate;
    for (const Dim& other : dims) coordinate.push_back({other.extent, &other == &dim ? 1 : 0});
    const std::optional<Window> along = results.Through(coordinate);
    if (!along) return std::nullopt;
    const Window& own = part.emplace_back(along->Distinct().first);
    const bool fits = &dim == &dims[routed] ? own == Window::Whole(dim.extent)
                                            : own.At(own.elements() - 1) < dim.size;
    if (!fits) return std::nullopt;
  }
  if (rows() == 0) return std::nullopt;
  part[routed] = Window::Whole(rows());
  return part;
}

std::vector<Window> SegmentView::Unreached() const {
  std::vector<Window> windows;
  Part part;
  for (const Dim& dim : dims) part.push_back(Window::Whole(dim.extent));
  for (size_t d = 0; d < dims.size(); ++d) {
    if (d == routed || dims[d].size == dims[d].extent) continue;
    part[d] = Window::Range(dims[d].size, dims[d].extent - dims[d].size);
    windows.push_back(WindowOf(part, &Dim::result_stride));
    part[d] = Window::Whole(dims[d].size);
  }
  return windows;
}

Routing SegmentView::Route(const Part& part, int64_t segments, SegmentStep& step) const {
  Routing routing{.routed_rows = 1};
  int64_t index_stride = 1;
  for (size_t d = dims.size() - 2; d > 0; --d) {
    const int64_t size = part[d].elements();
    const bool has_index = dims[d].index_stride != 0;
    if (d == routed) routing.segments_per_index = routing.segments;
    if (d == routed || size > 1) {
      routing.axes.insert(routing.axes.begin(),
                          {size, has_index ? index_stride : 0, routing.routed_rows,
                           d == routed ? 0 : routing.segments});
    }
    routing.routed_rows *= size;
    routing.segments *= d == routed ? segments : size;
    if (has_index) index_stride *= size;
  }
  step.outer = part.front().elements();
  step.rows = routing.routed_rows;
  step.inner = part.back().elements();
  return routing;
}

}  // namespace tdreduce::core
