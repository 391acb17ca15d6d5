#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "engine/tensor/layout.h"

namespace tdreduce::core {

// How work is cut. The bits of a result depend on these, so only tests change them.
struct Tiling {
  int64_t tile_elements = 1 << 19;
  // A tile that cannot be contiguous has runs of at least this many elements, where shapes allow.
  int64_t min_run = 64;
  // Whether rows with gaps between them are reduced where they lie, which only the CPU can do. This
  // one changes no bit.
  bool reads_gaps = true;

  friend bool operator==(const Tiling&, const Tiling&) = default;

  // A GPU gets through a usual tile in less time than it takes to plan one, and its states must
  // cross to the host. So its tiles are up to 16 times as large, with as many of them fitting in
  // memory as usual ones do in 128 MiB. A test's own tiling stays.
  Tiling ForGpu(int64_t max_memory_bytes) const {
    if (*this != Tiling()) return *this;
    const auto growth = static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::clamp<int64_t>(max_memory_bytes >> 27, 1, 16)));
    return {tile_elements * growth, min_run * growth};
  }

  // The most elements for a tile that gains by being larger than usual. With its index, its states
  // and a backend's scratch, an element takes up to 16 bytes, and the tile a quarter of the memory.
  int64_t RoomyElements(int64_t max_memory_bytes) const {
    const auto fitting = static_cast<int64_t>(std::bit_floor<uint64_t>(max_memory_bytes / 64));
    return std::clamp<int64_t>(fitting, tile_elements,
                               std::min<int64_t>(1 << 26, 128 * tile_elements));
  }

  // The elements of the smallest tile that holds all of the dim, with runs of `min_run` where the
  // dims inside it have so many elements.
  double LeastTile(Run dim) const {
    return static_cast<double>(dim.size) * static_cast<double>(std::min(dim.stride, min_run));
  }
  // Whether tiles can hold the dim whole.
  bool Holds(Run dim) const { return LeastTile(dim) <= static_cast<double>(tile_elements); }
};

// All samples of a cell as one dim, with the stride of the nearest two.
inline Run SampleDim(const Layout& layout) {
  return {layout.samples, layout.reduced.empty() ? 1 : layout.reduced.back().stride};
}

}  // namespace tdreduce::core
