#pragma once

#include <cstdint>

#include "engine/cuda/kernels/tasks.h"

// How the kernels that read whole tensors share out their cells and samples.
namespace tdreduce::gpu {

// Threads take `width` neighbouring cells, then the next lane of those cells, and so on. Both are
// powers of two.
struct ThreadMap {
  int32_t lanes = 1;  // Threads per cell.
  int32_t width = 1;

  constexpr int32_t tile_cells() const { return kBlockThreads / lanes; }
};

// Each block takes a tile of cells and one part of their samples.
struct Cut {
  int64_t cells = 1;
  int64_t samples = 0;
  ThreadMap thread_map;
  int64_t cell_tiles = 1;
  int32_t parts = 1;
  int32_t part_samples = 1;

  constexpr int64_t blocks() const { return cell_tiles * parts; }
};

}  // namespace tdreduce::gpu
