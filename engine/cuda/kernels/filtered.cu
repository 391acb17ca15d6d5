// For sources with a mask or weights, by rows or by columns. Their factors would not fit in shared
// memory beside a tile, so this kernel stages nothing and leaves repeated reads to the cache.
#include "engine/cuda/kernels/elements.cuh"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/tiles.cuh"

namespace tdreduce::gpu {
namespace {

struct Filtered {
  static constexpr bool kStages = false;

  __device__ static ThreadCoord CoordOfThread(const Tiling& tiling) {
    return tiling.by_rows ? CoordInRows(tiling) : CoordInColumns(tiling);
  }
  __device__ __forceinline__ static DeviceSamples<RunLocator> SamplesOf(const FoldTask& task,
                                                                        const Share& share,
                                                                        bool skip_nan) {
    const RunLocator locator = {task.reduced,
                                OffsetOf(task.kept, share.first_cell + share.coord.cell),
                                share.first, task.first_sample + share.first};
    return {task.elements, locator, share.coord.lane, share.count, task.tiling.lanes, skip_nan};
  }
};

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    FilteredKernel(TaskTable<FoldTask> table) {
  FoldTiles<Filtered>(TaskOfBlock(table));
}

}  // namespace

cudaError_t LaunchFiltered(const TaskTable<FoldTask>& table, cudaStream_t stream) {
  return Launch(FilteredKernel, table, stream);
}

}  // namespace tdreduce::gpu
