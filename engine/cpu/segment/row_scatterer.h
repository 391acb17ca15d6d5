#pragma once

#include <array>
#include <cstdint>

#include "engine/cpu/load/tile_loader.h"
#include "engine/cpu/segment/pass.h"

namespace tdreduce::cpu {

// Merges rows into states one element at a time, each row into a place of its own choosing. Unlike
// the SIMD kernels it costs nothing per segment, and serves every family.
class RowScatterer {
 public:
  static constexpr int64_t kMaxRows = 1024;

  // Element j of the window's row r goes to state slots[r] * window.width + j of each target, with
  // the position positions[r].
  void Scatter(const SegmentPass& pass, const Window& window, const Targets& targets);

  std::array<int64_t, kMaxRows> slots;
  std::array<int64_t, kMaxRows> positions;
  TileLoader loader;
};

// The most rows of `width` elements in one call of Scatter.
constexpr int64_t RowsPerScatter(int64_t width) {
  return width * RowScatterer::kMaxRows <= kTileElements ? RowScatterer::kMaxRows
                                                         : kTileElements / width;
}

}  // namespace tdreduce::cpu
