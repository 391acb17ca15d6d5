#pragma once

#include <array>
#include <cstdint>

#include "engine/cpu/load/tile_loader.h"
#include "engine/cpu/segment/pass.h"

namespace tdreduce::cpu {

// Merges rows into states one element at a time, each row into a place of its own choosing. Unlike
// the SIMD kernels it costs nothing per segment, and serves every family.
class Dealer {
 public:
  static constexpr int64_t kMaxRows = 1024;

  // Element j of the window's row r goes to state slots[r] * window.width + j of each target, with
  // the position positions[r].
  void Deal(const SegmentJob& job, const Window& window, const Targets& targets);

  std::array<int64_t, kMaxRows> slots;
  std::array<int64_t, kMaxRows> positions;
  TileLoader loader;
};

// The most rows of `width` elements in one deal.
constexpr int64_t RowsPerDeal(int64_t width) {
  return width * Dealer::kMaxRows <= kTileElements ? Dealer::kMaxRows : kTileElements / width;
}

}  // namespace tdreduce::cpu
