#pragma once

#include <cstdint>

#include "engine/cpu/simd/tile.h"
#include "engine/cpu/simd/tile_results.h"

// Running sums that need no states: of integers, and of narrow floats, whose sums stay in range.
// The tile has no weights. It is of int64s if the results are, and otherwise of floats,
// with results in float32 or float64.
namespace tdreduce::cpu {

// Each row of the tile, which has no gaps, is a whole [length, inner] slab to be summed down.
void ScanSlabs(const Tile& tile, const TileResults& results, int64_t inner);

// Sums down the tile's columns, from 8-byte `totals` that it updates. Those of floats have their
// rounding errors in `errors`.
void ScanColumns(const Tile& tile, const TileResults& results, void* totals, double* errors);

}  // namespace tdreduce::cpu
