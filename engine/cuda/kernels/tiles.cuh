#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "engine/cuda/kernels/block.cuh"
#include "engine/cuda/kernels/fold.cuh"
#include "engine/cuda/kernels/samples.cuh"
#include "engine/cuda/kernels/stage.cuh"
#include "engine/stats/families.h"

namespace tdreduce::gpu {

__device__ inline ThreadCoord CoordInRows(const Tiling& tiling) {
  return {ThreadIndex() / tiling.lanes, ThreadIndex() % tiling.lanes, 1};
}

__device__ inline ThreadCoord CoordInColumns(const Tiling& tiling) {
  return {ThreadIndex() % tiling.tile_cells, ThreadIndex() / tiling.tile_cells, tiling.tile_cells};
}

// One thread's place in the tile of `count` samples from `first` on.
struct Share {
  ThreadCoord coord;
  int first_cell = 0;
  int first = 0;
  int count = 0;
};

// For a tile whose cells and samples lie that many bytes apart in shared memory.
__device__ __forceinline__ TileSamples StagedSamples(const FoldTask& task, const Share& share,
                                                     int cell_bytes, int sample_bytes,
                                                     bool skip_nan) {
  return {shared_memory + share.coord.cell * cell_bytes,
          task.elements.dtype,
          sample_bytes,
          share.coord.lane,
          share.count,
          task.tiling.lanes,
          task.first_sample + share.first,
          skip_nan};
}

// Calls `visit(F{}, target, states)` for each statistic, with the block's running states for it.
template <class Visitor>
__device__ __forceinline__ void ForEachTarget(const FoldTask& task, Visitor&& visit) {
#pragma unroll 1
  for (int i = 0; i < task.target_count; ++i) {
    const FoldTask::Target& target = task.targets[i];
    VisitReduceFamily(target.statistic.family, [&]<class F>(F family) {
      visit(family, target,
            reinterpret_cast<typename F::State*>(shared_memory + target.shared_offset));
    });
  }
}

// One block's share of a task. Each tile is read from memory once and folded by every statistic,
// whose running states stay in shared memory: no statistic's arithmetic knows of another.
// `Pattern` maps the threads and says how a tile lies in memory.
template <class Pattern>
__device__ __forceinline__ void FoldTiles(const FoldTask& task) {
  const Tiling& tiling = task.tiling;
  const int block = BlockIndex() - task.first_block;
  const int part = block / tiling.cell_tiles;
  const int first_cell = block % tiling.cell_tiles * tiling.tile_cells;
  const int cells = Smaller(tiling.tile_cells, task.cells - first_cell);
  const int begin = part * tiling.part_samples;
  const int end = begin + Smaller(tiling.part_samples, task.samples - begin);
  const ThreadCoord coord = Pattern::CoordOfThread(tiling);
  const bool active = coord.cell < cells;

  ForEachTarget(task, [](auto, const auto&, auto* states) { states[ThreadIndex()] = {}; });

  for (int first = begin; first < end; first += tiling.tile_samples) {
    const int count = Smaller(tiling.tile_samples, end - first);
    if constexpr (Pattern::kStages) {
      if (first != begin) __syncthreads();  // The last tile is still being read.
      Pattern::Stage(task, {task.kept, first_cell, cells}, {task.reduced, first, count});
      __syncthreads();
    }
    if (!active) continue;
    ForEachTarget(task, [&]<class F>(F family, const auto& target, auto* states) {
      const Statistic statistic = target.statistic;
      const auto samples =
          Pattern::SamplesOf(task, {coord, first_cell, first, count}, statistic.skip_nan);
      const typename F::State tile = Fold(family, samples, statistic);
      states[ThreadIndex()] = F::Merge(states[ThreadIndex()], tile, statistic);
    });
  }

  ForEachTarget(task, [&]<class F>(F, const auto& target, auto* states) {
    MergeLanes<F>(states, coord, tiling.lanes, target.statistic);
    if (active && coord.lane == 0) {
      const int64_t index = int64_t{part} * task.cells + first_cell + coord.cell;
      reinterpret_cast<typename F::State*>(target.states)[index] = states[ThreadIndex()];
    }
  });
}

}  // namespace tdreduce::gpu
