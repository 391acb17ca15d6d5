#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/plan/program.h"

// A shortcut for float32 sums, means and extrema of a few samples each, such as pooling or the
// channels of pixels. One loop takes a cell from its samples to its result, in registers. It adds
// in the TileReducer's order, so the bits are the same.
namespace tdreduce::cpu {

bool HasFewSamples(const Stage& stage, const ReduceStep& step);

// Such a step is done once each of this many tasks has run, on any thread.
int64_t FewSamplesTasks(const ReduceStep& step);
void ReduceFewSamples(const Stage& stage, const ReduceStep& step, int64_t task,
                      std::byte* output_block);

}  // namespace tdreduce::cpu
