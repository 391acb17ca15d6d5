#pragma once

#include "engine/plan/program.h"
#include "tdreduce/reduction.h"

// What the planners of dims and of segments share for exact quantiles.
namespace tdreduce {

// A step with the reduction's options and no source yet. Its leaves count as `promoted`, and
// `fit_float32` says whether a float holds every element of each.
SelectStep SelectStepFor(const Reduction& reduction, DType promoted, bool fit_float32);

// Gives a result's dict the first dim that a list of quantiles adds.
void AddQuantileDim(const Reduction& reduction, TensorDict& dict);

// The same rows, as a segment step without statistics. The step has segments, and so a source.
SegmentStep AsSegmentStep(const SelectStep& step, int32_t routing);

}  // namespace tdreduce
