#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "engine/stats/wide/bins.h"

namespace tdreduce::cpu {

// Narrows the search among given edges to those in one slot of a grid. The grid is even in the bits
// of a float32, so that linear and logarithmic edges alike mostly have a slot each.
struct EdgeGrid {
  static constexpr int64_t kMaxSlots = 1 << 15;

  // It never decreases as x rises, and is the same for both zeros.
  static int32_t KeyOf(float x) {
    const auto bits = std::bit_cast<int32_t>(x);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
  }

  struct Scale {
    int32_t low = 0;
    int32_t high = 0;
    int shift = 0;

    int32_t SlotOf(float x) const {
      const auto key = static_cast<uint32_t>(std::min(std::max(KeyOf(x), low), high));
      return static_cast<int32_t>((key - static_cast<uint32_t>(low)) >> shift);
    }
  };

  // With fewer slots than there are `samples` to find, so that it costs less than it saves.
  void Build(const Bins& bins, int64_t samples) {
    const auto edge = [&](int32_t i) { return static_cast<float>(bins.edges[i]); };
    const int64_t most_slots = std::clamp<int64_t>(samples / 2, 2, kMaxSlots);
    // The outer edges, which may be infinite, separate no bins.
    scale = {KeyOf(edge(std::min(1, bins.count - 1))), KeyOf(edge(bins.count - 1))};
    while ((int64_t{scale.high} - scale.low) >> scale.shift >= most_slots) ++scale.shift;

    first_bin[0] = 0;
    uint32_t most_edges = 1;
    for (int32_t i = 1, last = 0; i < bins.count; ++i) {
      const int32_t slot = scale.SlotOf(edge(i));
      std::fill(&first_bin[last] + 1, &first_bin[slot] + 1, i - 1);
      most_edges = std::max<uint32_t>(most_edges, i - first_bin[slot]);
      last = slot;
    }
    first_step = static_cast<int32_t>(std::bit_floor(most_edges));
  }

  Scale scale;
  // Steps of this size, half of it and so on down to 1 cross the edges of any slot.
  int32_t first_step = 1;
  std::array<int32_t, kMaxSlots> first_bin;  // No value of a slot lies in a lower one.
};

}  // namespace tdreduce::cpu
