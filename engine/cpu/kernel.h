#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/tile.h"
#include "engine/stats/statistic.h"

// The SIMD kernels, hidden behind plain functions. Each merges into states that already exist.
namespace tdreduce::cpu {

// The most rows in one segment of columns. It bounds the rounding error of a lane.
inline constexpr int64_t kSegmentRows = 1024;

// One lane of running values per column, carried from tile to tile down a segment of rows.
struct ColumnLanes {
  static constexpr int kMaxSlots = 8;
  // The odd padding keeps the slots of one column in different cache sets.
  static constexpr int64_t kSlotBytes = (kMaxColumns + kMaxLanes) * 8;

  alignas(64) std::byte slots[kMaxSlots][kSlotBytes];
  int pass = 0;
  int64_t rows = 0;  // Added so far in this pass.
};

// Where the lanes of a segment belong. Narrow columns [R, C] are viewed as [R / fold, fold * C], so
// lane j holds cell j % cells, and its row r is sample first_sample + r * fold + j / cells.
struct ColumnTarget {
  void* states = nullptr;
  int64_t cells = 0;
  int64_t fold = 1;
  int64_t first_sample = 0;
};

struct Kernel {
  // Merges row r of the tile into states[r]. Its first element is sample `first_sample`.
  void (*rows)(const Tile& tile, const Statistic& statistic, int64_t first_sample, void* states);

  // Adds the tile's rows to the lanes. A segment starts with `pass` and `rows` at 0.
  void (*add_columns)(const Tile& tile, const Statistic& statistic, ColumnLanes& lanes);

  // Merges the lanes into the target and returns true; or returns false, having readied them for
  // another pass over the same tiles.
  bool (*end_columns)(const Statistic& statistic, ColumnLanes& lanes, const ColumnTarget& target);
};

// What a kernel must be able to read.
struct TileFormat {
  TileType type = TileType::kFloat;
  bool weighted = false;
};

// For the best instruction set of this processor. Each lives beside its inner loop.
Kernel SumKernel(const Statistic& statistic, TileFormat format);
Kernel ProductKernel(const Statistic& statistic, TileFormat format);
Kernel ExtremumKernel(const Statistic& statistic, TileFormat format);
Kernel MomentsKernel(const Statistic& statistic, TileFormat format);
Kernel PivotedSumKernel(const Statistic& statistic, TileFormat format);

inline Kernel KernelFor(const Statistic& statistic, TileFormat format) {
  switch (statistic.family) {
    case Family::kSum:
    case Family::kIntegerSum:
      return SumKernel(statistic, format);
    case Family::kProduct:
    case Family::kIntegerProduct:
      return ProductKernel(statistic, format);
    case Family::kExtremum:
    case Family::kIntegerExtremum:
      return ExtremumKernel(statistic, format);
    case Family::kMoments:
      return MomentsKernel(statistic, format);
    default:
      return PivotedSumKernel(statistic, format);
  }
}

}  // namespace tdreduce::cpu
