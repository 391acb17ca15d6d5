// Joins the states that the row and column kernels left, in an order fixed by the shapes, and turns
// them into results.
#include <cstdint>

#include "engine/cuda/kernels/block.cuh"
#include "engine/cuda/kernels/launch.h"
#include "engine/stats/families.h"
#include "engine/tensor/element.h"

namespace tdreduce::gpu {
namespace {

template <class F>
__device__ __forceinline__ void MergeParts(const MergeTask& task) {
  using State = typename F::State;
  const Statistic statistic = task.statistic;
  const int tile_cells = kBlockThreads / task.lanes;
  const ThreadCoord coord = {ThreadIndex() % tile_cells, ThreadIndex() / tile_cells, tile_cells};
  const int cell = (BlockIndex() - task.first_block) * tile_cells + coord.cell;
  const bool active = cell < task.cells;

  State state;
  if (active) {
    if (coord.lane == 0 && task.carry_in != nullptr) {
      state = reinterpret_cast<const State*>(task.carry_in)[cell];
    }
    const auto* parts = reinterpret_cast<const State*>(task.states);
    for (int64_t part = coord.lane; part < task.parts; part += task.lanes) {
      state = F::Merge(state, parts[part * task.cells + cell], statistic);
    }
  }
  auto* states = reinterpret_cast<State*>(shared_memory);
  states[ThreadIndex()] = state;
  MergeLanes<F>(states, coord, task.lanes, statistic);
  if (!active || coord.lane != 0) return;

  state = states[ThreadIndex()];
  if (task.carry_out != nullptr) reinterpret_cast<State*>(task.carry_out)[cell] = state;
#pragma unroll 1
  for (int i = 0; i < task.output_count; ++i) {
    const Output& output = task.outputs[i];
    StoreElement(output.dtype, output.data, cell,
                 FinalizeOrFill<F>(state, statistic, output.finish));
  }
}

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    MergeKernel(TaskTable<MergeTask> table) {
  const MergeTask& task = TaskOfBlock(table);
  VisitReduceFamily(task.statistic.family, [&]<class F>(F) { MergeParts<F>(task); });
}

}  // namespace

cudaError_t LaunchMerge(const TaskTable<MergeTask>& table, cudaStream_t stream) {
  return Launch(MergeKernel, table, stream);
}

}  // namespace tdreduce::gpu
