// For layouts whose innermost run is reduced. A line of the tile is a span of one cell's samples,
// and neighbouring threads share it: one thread, a few, a warp or the block, by the row's length.
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/tiles.cuh"

namespace tdreduce::gpu {
namespace {

struct Rows {
  static constexpr bool kStages = true;

  __device__ static ThreadCoord CoordOfThread(const Tiling& tiling) { return CoordInRows(tiling); }
  __device__ __forceinline__ static void Stage(const FoldTask& task, const Span& cells,
                                               const Span& samples) {
    StageTile(task, cells, samples);
  }
  __device__ __forceinline__ static TileSamples SamplesOf(const FoldTask& task, const Share& share,
                                                          bool skip_nan) {
    return StagedSamples(task, share, task.tiling.pitch, task.element_bytes, skip_nan);
  }
};

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    RowKernel(TaskTable<FoldTask> table) {
  FoldTiles<Rows>(TaskOfBlock(table));
}

}  // namespace

cudaError_t LaunchRows(const TaskTable<FoldTask>& table, cudaStream_t stream) {
  return Launch(RowKernel, table, stream);
}

}  // namespace tdreduce::gpu
