#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/core/tiling/window.h"
#include "engine/plan/program.h"

namespace tdreduce::core {

// A segment step as dims of its source, its index and its results. Along one of them the index
// sends rows to segments; on all others a position keeps its place.
struct SegmentView {
  struct Dim {
    int64_t size = 1;    // The positions that are routed.
    int64_t extent = 1;  // Those of the results. An index that is too small leaves some out.
    int64_t source_stride = 0;
    int64_t index_stride = 0;
    int64_t result_stride = 0;
  };
  // A window along each dim.
  using Part = absl::InlinedVector<Window, 4>;

  SegmentView(const SegmentStep& step, const Routing& routing);

  // The part as a window of the source, the index or the results, by the stride that is given.
  Window WindowOf(const Part& part, int64_t Dim::*stride) const;
  // The part that has these results and all rows, if they are all segments of some positions.
  std::optional<Part> PartFor(const Window& results) const;
  // The results that no row can reach.
  std::vector<Window> Unreached() const;
  // Sets the sizes of `step`, and returns a routing without its index, for the packed elements of a
  // part whose rows go to so many segments.
  Routing Route(const Part& part, int64_t segments, SegmentStep& step) const;

  int64_t rows() const { return dims[routed].size; }
  int64_t segments() const { return dims[routed].extent; }
  // The routed dim of the source or the results, whichever is longer.
  Run LongerDim() const { return {std::max(rows(), segments()), dims[routed].result_stride}; }

  absl::InlinedVector<Dim, 4> dims;  // From `outer` to `inner`.
  size_t routed = 0;                 // Which of them the index runs along.
};

}  // namespace tdreduce::core
