#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "engine/cuda/kernels/block.cuh"
#include "engine/cuda/kernels/thread_map.h"

namespace tdreduce::gpu {

__device__ inline ThreadCoord CoordOf(const ThreadMap& thread_map) {
  const int row = ThreadIndex() / thread_map.width;
  return {row / thread_map.lanes * thread_map.width + ThreadIndex() % thread_map.width,
          row % thread_map.lanes, thread_map.width};
}

// A thread's cell, and the samples of it that its block takes.
struct ThreadWork {
  ThreadCoord coord;
  int64_t cell = 0;
  bool active = false;  // Whether there is such a cell. If not, the thread only attends barriers.
  int part = 0;
  int64_t first = 0;
  int count = 0;
};

__device__ inline ThreadWork WorkOf(const Cut& cut, int first_block) {
  const int block = BlockIndex() - first_block;
  const auto cell_tiles = static_cast<int>(cut.cell_tiles);
  const ThreadCoord coord = CoordOf(cut.thread_map);
  const int64_t cell = int64_t{block % cell_tiles} * cut.thread_map.tile_cells() + coord.cell;
  const int part = block / cell_tiles;
  const int64_t first = int64_t{part} * cut.part_samples;
  const int64_t left = cut.samples - first;
  return {coord, cell,  cell < cut.cells,
          part,  first, left < cut.part_samples ? static_cast<int>(left) : cut.part_samples};
}

// Gives every lane of a cell the merge of all their states. The whole block must call this, and
// may use shared memory again at once.
template <class F>
__device__ __forceinline__ typename F::State JoinLanes(const typename F::State& own,
                                                       const ThreadCoord& coord, int lanes,
                                                       const Statistic& statistic) {
  if (lanes == 1) return own;
  auto* states = reinterpret_cast<typename F::State*>(shared_memory);
  states[ThreadIndex()] = own;
  MergeLanes<F>(states, coord, lanes, statistic);
  __syncthreads();
  const typename F::State all = states[ThreadIndex() - coord.lane * coord.lane_step];
  __syncthreads();
  return all;
}

// One lane's share of the merge of `count` states that lie `stride` apart in device memory.
template <class F>
__device__ __forceinline__ typename F::State MergeEvery(const typename F::State* states,
                                                        int64_t count, int64_t stride,
                                                        const ThreadCoord& coord, int lanes,
                                                        const Statistic& statistic) {
  typename F::State state;
#pragma unroll 1
  for (int64_t i = coord.lane; i < count; i += lanes) {
    state = F::Merge(state, states[i * stride], statistic);
  }
  return state;
}

}  // namespace tdreduce::gpu
