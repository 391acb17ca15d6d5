#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/simd/tile.h"
#include "engine/stats/families.h"
#include "tdreduce/dtype.h"

// The kernels, hidden behind plain functions.
namespace tdreduce::cpu {

// The most rows in one segment of columns. It bounds the rounding error of a lane.
inline constexpr int64_t kSegmentRows = 1024;

// Shorter rows are gathered into columns.
inline constexpr int64_t kMinRowLength = 32;
// The most rows in a tile for Kernel::rows.
inline constexpr int64_t kMaxTileRows = kTileElements / kMinRowLength;

// One lane of running values per column, carried from tile to tile down a segment of rows.
struct ColumnLanes {
  // The drivers check that an accumulator fits. The generic kernel keeps whole states here.
  static constexpr int kMaxSlots = std::max<int>(10, kMaxStateBytes / 8);
  // The odd padding keeps the slots of one column in different cache sets.
  static constexpr int64_t kSlotBytes = (kMaxColumns + kMaxLanes) * 8;

  alignas(64) std::byte slots[kMaxSlots][kSlotBytes];
  int pass = 0;
  int64_t rows = 0;  // Added so far in this pass.
};

// A result that a kernel writes itself.
struct DirectOutput {
  const Finish* finish = nullptr;
  DType dtype = DType::kFloat32;
  std::byte* output = nullptr;  // The element of cell 0.
};

// Where the rows of a tile, or the lanes of a segment, belong.
struct Destination {
  void* states = nullptr;  // From cell 0 on.
  // If there are any, these are all the samples of their cells, and go straight to results. With
  // few samples to a cell, keeping a state for each would take ten times as long as the sums.
  std::span<const DirectOutput> direct_outputs;
  int64_t first_cell = 0;
  int64_t first_sample = 0;

  // For lanes. Each cell has `fold` of them, and row r of its lane k is sample
  // first_sample + r * fold + k. Narrow columns [R, C] are viewed as [R / fold, fold, C], so a
  // cell's lanes lie C apart; in [R, C, fold] they are `adjacent`.
  int64_t cells = 0;
  int64_t fold = 1;
  bool adjacent = false;

  // With a lane for each row of a tile.
  Destination ForRows(int64_t rows) const {
    return {states, direct_outputs, first_cell, first_sample, rows};
  }

  int64_t LaneOf(int64_t cell, int64_t k) const {
    return adjacent ? cell * fold + k : k * cells + cell;
  }
};

struct Kernel {
  // Each row of the tile belongs to one cell.
  void (*rows)(const Tile& tile, const Statistic& statistic, const Destination& destination);

  // Adds the tile's rows to the lanes. A segment starts with `pass` and `rows` at 0.
  void (*add_columns)(const Tile& tile, const Statistic& statistic, ColumnLanes& lanes);

  // Hands the lanes over and returns true; or returns false, having readied them for another pass
  // over the same tiles.
  bool (*end_columns)(const Statistic& statistic, ColumnLanes& lanes,
                      const Destination& destination);

  // `rows` does so little for each element that it waits for memory. It then gains by a tall tile
  // with nothing `ahead`, which it reads as several streams.
  bool reads_streams = false;
};

// For the best instruction set of this processor. Each lives beside its inner loop.
Kernel SumKernel(const Statistic& statistic, TileFormat format);
Kernel ProductKernel(const Statistic& statistic, TileFormat format);
Kernel ExtremumKernel(const Statistic& statistic, TileFormat format);
Kernel MomentsKernel(const Statistic& statistic, TileFormat format);
Kernel HigherMomentsKernel(const Statistic& statistic, TileFormat format);
Kernel PivotedSumKernel(const Statistic& statistic, TileFormat format);

// For any family, from its Of and Merge.
Kernel GenericKernel(const Statistic& statistic, TileFormat format);

inline Kernel KernelFor(const Statistic& statistic, TileFormat format) {
  static constexpr struct {
    Family family;
    Kernel (*choose)(const Statistic&, TileFormat);
  } kSimdKernels[] = {
      {Family::kSum, &SumKernel},
      {Family::kIntegerSum, &SumKernel},
      {Family::kProduct, &ProductKernel},
      {Family::kIntegerProduct, &ProductKernel},
      {Family::kExtremum, &ExtremumKernel},
      {Family::kIntegerExtremum, &ExtremumKernel},
      {Family::kMoments, &MomentsKernel},
      {Family::kHigherMoments, &HigherMomentsKernel},
      {Family::kLogSumExp, &PivotedSumKernel},
      {Family::kPowerSum, &PivotedSumKernel},
  };
  for (const auto& [family, choose] : kSimdKernels) {
    if (family == statistic.family) return choose(statistic, format);
  }
  return GenericKernel(statistic, format);
}

// The state of `x`, which is at `index` in the tile's planes.
template <class F>
typename F::State StateOfElement(const Tile& tile, int64_t index, typename F::Input x,
                                 double weight, int64_t position, const Statistic& statistic) {
  if constexpr (ReadsResiduals<F>) {
    if (tile.residuals != nullptr) return F::OfInteger(x, tile.residuals[index], weight);
  }
  return F::Of(x, weight, position, statistic);
}

}  // namespace tdreduce::cpu
