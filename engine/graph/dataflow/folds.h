#pragma once

#include "engine/graph/dataflow/expr.h"
#include "engine/stats/families.h"

// The steps that gradients are made of, and the transposes that carry their results back.
namespace tdreduce::graph {

inline constexpr Statistic kPreciseSum = {.family = Family::kSum, .precise = true};

// Adds a reduce or segment step that has no statistic yet, with one float64 result.
Expr Fold(Dataflow& flow, Step step, const Statistic& statistic, const Finish& finish = {});

// One bool: whether any element is not 0.
Expr AnyOf(Expr x);

// The transpose of Spread(..., walk), for a walk that only repeats elements: it sums the repeats.
Expr SumOfRepeats(Expr x, const Runs& walk);

// The walk over a source that gives the number of each element's cell.
Runs CellWalk(const Layout& layout);
// Gives each element of a source the value of its cell.
inline Expr ToSamples(Expr cells, const Layout& layout) { return Spread(cells, CellWalk(layout)); }

// The size of the dim whose positions the routing's index names.
int64_t IndexBound(const Routing& routing);
// Whether each element of an index is in [0, bound).
inline Expr InRange(Expr index, int64_t bound) {
  return And(LessEqual(0, index), Less(index, index.Integer(bound)));
}
// Whether each element of the step's source is kept by the mask although its row names no segment.
// `stray` has a bool for each row.
Expr UnmaskedStrays(Expr stray, Expr mask, const SegmentStep& step);

// Whether the routing sends each element of the step's source anywhere.
Expr IsRouted(Dataflow& flow, const SegmentStep& step);
// Gives each element of the step's source the value of its cell, or any value if it has none. Some
// row must be routed.
Expr ToRows(Expr cells, const SegmentStep& step);

}  // namespace tdreduce::graph
