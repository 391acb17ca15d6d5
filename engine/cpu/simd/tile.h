#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tdreduce/dtype.h"

namespace tdreduce::cpu {

// The most elements in one tile: it stays in cache while every statistic reads it.
inline constexpr int64_t kTileElements = 4096;
// The most columns in one tile, and cells in one task.
inline constexpr int64_t kMaxColumns = 1024;
// The most elements in one vector. Kernels read whole vectors, so this many past the end of a
// tile's row must be readable.
inline constexpr int64_t kMaxLanes = 16;

// What kernels read. Every dtype widens to one of these, so kernels exist three times, not 13.
// A few loops are so cheap that widening would dominate, and read narrow integers as kStored.
enum class TileType : uint8_t { kFloat, kDouble, kInt64, kStored };

// Whether tiles of this type need no conversion.
constexpr bool IsStoredAs(DType dtype, TileType type) {
  if (type == TileType::kStored) return true;
  if (type == TileType::kInt64) return dtype == DType::kInt64 || dtype == DType::kUInt64;
  return dtype == (type == TileType::kFloat ? DType::kFloat32 : DType::kFloat64);
}

// What a kernel must be able to read.
struct TileFormat {
  TileType type = TileType::kFloat;
  bool weighted = false;
  // Only NaN is left out, and the kernel sees to that: the tile needs no plane of weights.
  bool skips_nan_itself = false;
};

// A 2-D piece of an input, ready for a kernel: either the caller's memory or a converted copy.
struct Tile {
  const void* values = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t stride = 0;  // Elements between rows of `values`.

  // Optional planes with `width` elements between rows.
  const void* weights = nullptr;      // Of the values' type; an element of weight 0 is left out.
  const double* residuals = nullptr;  // What 64-bit integers lost in becoming `values`.

  // For the kernel's Prefetcher, so that later tiles arrive while this one is being computed.
  std::span<const std::byte> ahead;
  bool in_long_stretch = false;  // Far more than that will be read, and in order.
};

}  // namespace tdreduce::cpu
