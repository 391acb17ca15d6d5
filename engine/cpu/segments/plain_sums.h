#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/folder.h"
#include "engine/cpu/segments/job.h"

// Sums and means of narrow floats are most of what scatter is used for. With no element left out
// they need no states, only a double for each cell and a count for each segment.
namespace tdreduce::cpu {

bool IsPlainSum(const SegmentJob& job, const Statistic& statistic);

// Writes the outputs of a job whose one statistic is a plain sum, for at most kMaxColumns cells
// from `first_cell` on. Segment s of them has the samples from starts[s] up to starts[s + 1].
void WritePlainSums(const SegmentJob& job, const RowSequence& rows, std::span<const int64_t> starts,
                    int64_t first_cell, std::byte* output_block);

}  // namespace tdreduce::cpu
