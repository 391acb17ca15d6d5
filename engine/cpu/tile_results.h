#pragma once

#include <cstdint>

#include "engine/cpu/tile.h"

namespace tdreduce::cpu {

// Where a kernel writes one result for each element of a tile: the output itself, or scratch.
struct TileResults {
  void* data = nullptr;
  TileType type = TileType::kDouble;
  int64_t stride = 0;  // Elements between rows.
};

}  // namespace tdreduce::cpu
