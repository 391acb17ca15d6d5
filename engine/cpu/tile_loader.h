#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "engine/cpu/filter.h"
#include "engine/cpu/kernel.h"
#include "engine/cpu/tile.h"
#include "engine/plan/program.h"

namespace tdreduce::cpu {

// Rows of `length` elements, picked by number.
struct RowList {
  // Those past the ones that a window needs are the next window's, and are prefetched.
  std::span<const int64_t> numbers;
  int64_t length = 0;
};

// A 2-D piece of an input of at most kTileElements, in elements from the input's start.
struct Window {
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t stride = 0;

  // If set, the window is gathered instead: its elements, in row-major order, are those at
  // outer + inner for each of `outer_offsets` and each of `inner_offsets`.
  std::span<const int64_t> outer_offsets;
  std::span<const int64_t> inner_offsets;

  // Or, if this is set, they are those of the rows that begin at offset + number * stride.
  RowList list;

  bool listed() const { return !list.numbers.empty(); }
  bool gathered() const { return !inner_offsets.empty() || listed(); }
  bool contiguous() const { return !gathered() && (rows == 1 || stride == width); }
  int64_t elements() const { return rows * width; }
};

// The format in which a statistic reads an input of `dtype`.
TileFormat FormatFor(const Statistic& statistic, DType dtype, const Filter& filter);

// Presents one window as tiles, converting at most once for each format that is asked for.
class TileLoader {
 public:
  void Open(const InputBuffer& input, const Filter& filter, const Window& window);

  // Valid until the next Open.
  Tile Load(const Statistic& statistic, TileFormat format);

 private:
  struct Plane {
    alignas(64) std::byte bytes[(kTileElements + kMaxLanes) * 8];
    bool ready = false;
  };

  // The window's elements in the input's own dtype, and the elements between their rows.
  std::pair<const std::byte*, int64_t> Raw();
  void LoadValues(TileType type, Tile& tile);
  const void* LoadWeights(TileType type, bool skip_nan, const Tile& tile);
  template <class T>
  void ApplyFilter(T* weights) const;
  const double* LoadResiduals();

  const InputBuffer* input_ = nullptr;
  Filter filter_;
  Window window_;
  Plane gathered_;
  Plane residuals_;
  std::array<Plane, 3> values_;   // By TileType.
  std::array<Plane, 6> weights_;  // By TileType, with and without NaN.
};

}  // namespace tdreduce::cpu
