#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/segments/job.h"
#include "engine/cpu/tile_loader.h"

namespace tdreduce::cpu {

// Half the size of Sum::State, so twice as many stay in cache.
struct PlainTotal {
  double total = 0;
  double count = 0;

  void Add(double x) { *this = {total + x, count + 1}; }
};

// Merges rows into states one element at a time, each row into a place of its own choosing. Unlike
// the SIMD kernels it costs nothing per segment, and serves every family.
class Dealer {
 public:
  static constexpr int64_t kMaxRows = 1024;

  // Element j of the window's row r goes to state slots[r] * window.width + j of each target, with
  // the position positions[r]. Meanwhile `ahead` is prefetched.
  void Deal(const SegmentJob& job, const Window& window, const Targets& targets,
            std::span<const std::byte> ahead = {});

  // The same for a job of one plain sum.
  void Deal(const SegmentJob& job, const Window& window, PlainTotal* totals,
            std::span<const std::byte> ahead);

  std::array<int64_t, kMaxRows> slots;
  std::array<int64_t, kMaxRows> positions;

 private:
  TileLoader loader_;
};

// The most rows of `width` elements in one deal.
constexpr int64_t RowsPerDeal(int64_t width) {
  return width * Dealer::kMaxRows <= kTileElements ? Dealer::kMaxRows : kTileElements / width;
}

}  // namespace tdreduce::cpu
