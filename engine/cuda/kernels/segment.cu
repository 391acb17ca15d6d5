// Segments and scatter. Threads gather the rows of their own destination, which the host has
// grouped, so nothing is added atomically and the order of merging follows from the index alone.
#include "engine/cuda/kernels/segment.h"

#include <cstdint>

#include "engine/cuda/kernels/elements.cuh"
#include "engine/cuda/kernels/fold.cuh"
#include "engine/cuda/kernels/thread_map.cuh"

namespace tdreduce::gpu {
namespace {

// Finds one column of the rows of a range.
struct RowLocator {
  const SegmentTask& task;
  int64_t column_offset = 0;
  int64_t begin = 0;

  __device__ int64_t Row(int sample) const {
    return task.grouped_rows != nullptr ? task.grouped_rows[begin + sample] : begin + sample;
  }
  __device__ int64_t Offset(int sample) const { return column_offset + Row(sample) * task.inner; }
  // With `include_self`, position 0 is self's and the rows follow it. No result shows that shift,
  // since a scatter has no op that gives positions.
  __device__ int64_t Position(int sample) const {
    return Row(sample) + (task.include_self ? 1 : 0);
  }
};

// The cell of the task that a thread works on.
struct Place {
  ThreadCoord coord;
  bool active = false;
  int64_t slab = 0;
  int64_t group = 0;
  int64_t column = 0;
  SegmentRange range;
};

__device__ Place PlaceOf(const SegmentTask& task) {
  const ThreadCoord coord = CoordOf(task.thread_map);
  const int64_t cell =
      int64_t{BlockIndex() - task.first_block} * task.thread_map.tile_cells() + coord.cell;
  const int64_t line = cell / task.inner;
  const int64_t slab = line / task.groups;
  const int64_t group = line - slab * task.groups;
  Place place = {coord, slab < task.outer, slab, group, cell - line * task.inner};
  if (task.phase != SegmentTask::kShortSegments) {
    place.range = task.ranges[group];
  } else {
    place.range = {group, task.starts[group], task.starts[group + 1]};
    place.active &= place.range.end - place.range.begin <= kChunkRows;
  }
  return place;
}

template <class F>
__device__ __forceinline__ void WriteResults(const SegmentTask& task,
                                             const SegmentTask::Target& target, const Place& place,
                                             typename F::State state) {
  const Statistic statistic = target.statistic;
  const int64_t cell =
      (place.slab * task.segments + place.range.segment) * task.inner + place.column;
  if (task.self != nullptr) {
    const Output& output = target.outputs[0];
    if (place.range.begin == place.range.end) {
      const int64_t bytes = SizeOf(output.dtype);
#pragma unroll 1
      for (int64_t i = cell * bytes; i < (cell + 1) * bytes; ++i) output.data[i] = task.self[i];
      return;
    }
    if (task.include_self) {
      const auto self = LoadElement<typename F::Input>(output.dtype, task.self, cell);
      state = F::Merge(F::Of(self, 1, 0, statistic), state, statistic);
    }
  }
#pragma unroll 1
  for (int i = 0; i < target.output_count; ++i) {
    const Output& output = target.outputs[i];
    StoreElement(output.dtype, output.data, cell,
                 FinalizeOrFill<F>(state, statistic, output.finish));
  }
}

template <class F>
__device__ __forceinline__ void ReduceGroup(const SegmentTask& task,
                                            const SegmentTask::Target& target, const Place& place) {
  using State = typename F::State;
  const Statistic statistic = target.statistic;
  const int lanes = task.thread_map.lanes;
  const int64_t count = place.range.end - place.range.begin;
  const auto chunk_state = [&](int64_t chunk) {
    return reinterpret_cast<State*>(target.states) +
           (place.slab * task.chunks + chunk) * task.inner + place.column;
  };

  State state;
  if (place.active && task.phase == SegmentTask::kLongSegments) {
    state = MergeEvery<F>(chunk_state(place.range.begin), count, task.inner, place.coord, lanes,
                          statistic);
  } else if (place.active) {
    const RowLocator locator = {task, place.slab * task.rows * task.inner + place.column,
                                place.range.begin};
    const DeviceSamples<RowLocator> samples = {
        task.elements,           locator, place.coord.lane,
        static_cast<int>(count), lanes,   statistic.skip_nan};
    state = Fold(F{}, samples, statistic);
  }
  state = JoinLanes<F>(state, place.coord, lanes, statistic);
  if (!place.active || place.coord.lane != 0) return;
  if (task.phase == SegmentTask::kChunks) {
    *chunk_state(place.group) = state;
  } else {
    WriteResults<F>(task, target, place, state);
  }
}

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    SegmentKernel(TaskTable<SegmentTask> table) {
  const SegmentTask& task = TaskOfBlock(table);
  const Place place = PlaceOf(task);
#pragma unroll 1
  for (int i = 0; i < task.target_count; ++i) {
    const SegmentTask::Target& target = task.targets[i];
    VisitFamily(target.statistic.family, [&]<class F>(F) { ReduceGroup<F>(task, target, place); });
  }
}

}  // namespace

cudaError_t LaunchSegments(const TaskTable<SegmentTask>& table, cudaStream_t stream) {
  return Launch(SegmentKernel, table, stream);
}

}  // namespace tdreduce::gpu
