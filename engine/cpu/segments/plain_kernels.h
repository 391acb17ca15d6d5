#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/folder.h"
#include "tdreduce/dtype.h"

// The vectorised loops of plain_sums.h.
namespace tdreduce::cpu {

// Adds the samples from starts[s] up to starts[s + 1] to the `rows.width` totals of each segment s.
// The dtype is float16, bfloat16 or float32.
void AddSegmentRows(DType dtype, const std::byte* elements, const RowSequence& rows,
                    std::span<const int64_t> starts, double* totals);

// values = totals / counts[s], for `width` cells of each segment s.
void DivideSegments(const double* totals, std::span<const double> counts, int64_t width,
                    double* values);

}  // namespace tdreduce::cpu
