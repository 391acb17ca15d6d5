#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <type_traits>

#include "engine/cuda/kernels/launch.h"
#include "engine/stats/families.h"

// What all kernels do alike: start, find their task, and join the threads that share a cell.
namespace tdreduce::gpu {

// For __launch_bounds__. They allow 80 and 128 registers a thread. A kernel that holds the larger
// states takes the second, since it would spill from the first.
inline constexpr int kBlocksPerProcessor = 6;
inline constexpr int kFewerBlocksPerProcessor = 4;

extern __shared__ __align__(kVectorBytes) std::byte shared_memory[];

template <class Task, class... Extra>
cudaError_t Launch(void (*kernel)(TaskTable<Task>, Extra...), const TaskTable<Task>& table,
                   cudaStream_t stream, Extra... extra) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(table.blocks);
  config.blockDim = dim3(kBlockThreads);
  config.dynamicSmemBytes = table.shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, table, extra...);
}

__device__ inline int ThreadIndex() { return static_cast<int>(threadIdx.x); }
__device__ inline int BlockIndex() { return static_cast<int>(blockIdx.x); }
__device__ inline int Smaller(int a, int b) { return a < b ? a : b; }

// The task that this block works on: the last whose `first_block` is not after it.
template <class Task>
__device__ const Task& TaskOfBlock(const TaskTable<Task>& table) {
  int low = 0;
  int high = table.count;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (table.tasks[middle].first_block <= BlockIndex() ? low : high) = middle;
  }
  return table.tasks[low];
}

// As VisitFamily, for the families that a reduce step can hold.
template <class Visitor>
__device__ __forceinline__ void VisitReduceFamily(Family family, Visitor&& visit) {
  VisitFamily(family, [&]<class F>(F) {
    if constexpr (!std::is_same_v<F, IntegerMean>) visit(F{});
  });
}

// A thread's place in its block.
struct ThreadCoord {
  int cell = 0;       // Within the tile.
  int lane = 0;       // Among the threads of that cell. Spare threads, past the last, are ignored.
  int lane_step = 1;  // Threads from one lane of a cell to the next.
};

// Leaves the merge of a cell's lanes in its lane 0, by a tree that depends on `lanes` alone.
// `states` has an entry per thread, in shared memory. The whole block must call this.
template <class F>
__device__ void MergeLanes(typename F::State* states, const ThreadCoord& coord, int lanes,
                           const Statistic& statistic) {
  typename F::State* own = states + ThreadIndex();
  for (int left = lanes; left > 1;) {
    const int half = (left + 1) / 2;
    __syncthreads();
    if (coord.lane + half < left) *own = F::Merge(*own, own[half * coord.lane_step], statistic);
    left = half;
  }
}

}  // namespace tdreduce::gpu
