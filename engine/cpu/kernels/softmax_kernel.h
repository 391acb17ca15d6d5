#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/simd/tile.h"
#include "engine/stats/pivoted_sum.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {

// The rows of a kernel's results are padded to whole vectors.
constexpr int64_t PitchFor(int64_t width) { return RoundUp(width, kMaxLanes / 2); }

struct SoftmaxOptions {
  TileType type = TileType::kFloat;  // Or kDouble.
  bool row_per_cell = false;         // Otherwise a cell is a column.
  bool logarithm = false;
  bool precise = false;  // The results stay float64.

  // If set, the tile holds only part of each cell, and these are Softmax::pivot() and, as needed,
  // total() or log_total() for each. kMaxLanes more must be readable.
  const double* pivots = nullptr;
  const double* totals = nullptr;

  // Where the results will go, for the kernel to prefetch.
  std::span<const std::byte> destination;
};

// Writes the softmax of each element to `results`, which is 64-byte aligned.
void SoftmaxOfTile(const Tile& tile, const SoftmaxOptions& options, double* results);

}  // namespace tdreduce::cpu
