#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/simd/tile.h"
#include "engine/cpu/simd/tile_results.h"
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

// The commonest case in fewer passes: a float tile without weights, at least kMaxLanes wide, for
// results that are not precise, in any float dtype. Nothing past the end of a row is read, and a
// single row may exceed kTileElements. `scratch` is 64-byte aligned, and has room for as many
// doubles as a full tile or that row has elements.
void SoftmaxOfFloats(const Tile& tile, const SoftmaxOptions& options, const TileResults& results,
                     double* scratch);

// Merges each row of a float tile without weights into its state, as accurately as results of
// `dtype` need. A cell with nothing but -inf ends with a total of 0.
void FoldFloatRows(const Tile& tile, DType dtype, LogSumExp::State* states);

}  // namespace tdreduce::cpu
