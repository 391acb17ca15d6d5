#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "engine/cpu/kernels/kernel.h"

namespace tdreduce::cpu {

// The first pass of the usual summary in one loop, which widens each element once: a sum, moments,
// a minimum and a maximum of floats without weights. It leaves the bits that their own kernels
// would, in lanes for their `end_columns`. With `add_rows`, each row of the tile gets a lane.
struct SummaryKernel {
  enum Part : uint8_t { kSum, kMoments, kMinimum, kMaximum, kParts };
  using Lanes = std::array<ColumnLanes*, kParts>;

  static std::optional<Part> PartFor(const Statistic& statistic, TileFormat format);

  void (*add_rows)(const Tile& tile, Lanes lanes);
  void (*add_columns)(const Tile& tile, Lanes lanes);
};
SummaryKernel BestSummaryKernel();

}  // namespace tdreduce::cpu
