#pragma once

#include <cstdint>

#include "tdreduce/dtype.h"

namespace tdreduce::cpu {

// Where a kernel writes one result for each element of a tile: the output itself, or scratch.
struct TileResults {
  void* data = nullptr;
  DType dtype = DType::kFloat64;
  int64_t stride = 0;  // Elements between rows.
};

}  // namespace tdreduce::cpu
