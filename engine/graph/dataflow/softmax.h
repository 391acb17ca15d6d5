#pragma once

#include "engine/graph/dataflow/expr.h"

// A softmax as a reduction and a formula of its state, as stats/softmax.h has it. Unlike a
// normalize step, these can be cut within a cell, and their cells may be segments.
namespace tdreduce::graph {

// The inputs, and the routing, are those of `flow`.
Expr ExpandSoftmax(const NormalizeStep& step, Dataflow& flow);
Expr ExpandSoftmax(const SegmentSoftmax& softmax, Dataflow& flow);

}  // namespace tdreduce::graph
