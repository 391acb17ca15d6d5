#pragma once

#include <cstdint>

#include "engine/cuda/kernels/tasks.h"
#include "engine/cuda/kernels/thread_map.h"
#include "engine/tensor/layout.h"

// Launch decisions. They depend on shapes, element sizes and formulas alone.
namespace tdreduce::gpu {

// For the row kernel if `layout.reduces_innermost()`, otherwise for the column kernel. Samples are
// split into parts only as far as that keeps the piece within `max_blocks` blocks.
Tiling ChooseTiling(const Layout& layout, int64_t element_bytes, int64_t max_blocks);

// Threads per cell for the merge kernel.
int32_t ChooseMergeLanes(int64_t parts);

// How many cells lie side by side in memory.
int64_t NeighbouringCells(const Layout& layout);

// Gives a cell about `wanted_lanes` threads, as far as that leaves a warp on neighbouring cells.
ThreadMap ChooseThreadMap(int64_t neighbouring_cells, int64_t wanted_lanes);

// Samples are split into parts only as far as that keeps a task within `max_blocks` blocks.
Cut ChooseCut(int64_t cells, int64_t samples, const ThreadMap& thread_map, int64_t max_blocks);

// The shared memory that a block of the map kernel needs, and MapTask::shallow_threads.
struct RegisterFile {
  int64_t bytes = 0;
  int32_t shallow_threads = 0;
};
RegisterFile ChooseRegisterFile(int64_t registers);

}  // namespace tdreduce::gpu
