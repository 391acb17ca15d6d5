// For layouts whose innermost run is kept. A line of the tile is one sample of neighbouring cells,
// and neighbouring threads take neighbouring cells. Where there are fewer cells than threads, the
// block takes several lines at a time, which views [R, C] as [R / lanes, lanes * C].
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/tiles.cuh"

namespace tdreduce::gpu {
namespace {

struct Columns {
  static constexpr bool kStages = true;

  __device__ static ThreadCoord CoordOfThread(const Tiling& tiling) {
    return CoordInColumns(tiling);
  }
  __device__ __forceinline__ static void Stage(const FoldTask& task, const Span& cells,
                                               const Span& samples) {
    StageTile(task, samples, cells);
  }
  __device__ __forceinline__ static TileSamples SamplesOf(const FoldTask& task, const Share& share,
                                                          bool skip_nan) {
    return StagedSamples(task, share, task.element_bytes, task.tiling.pitch, skip_nan);
  }
};

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    ColumnKernel(TaskTable<FoldTask> table) {
  FoldTiles<Columns>(TaskOfBlock(table));
}

}  // namespace

cudaError_t LaunchColumns(const TaskTable<FoldTask>& table, cudaStream_t stream) {
  return Launch(ColumnKernel, table, stream);
}

}  // namespace tdreduce::gpu
