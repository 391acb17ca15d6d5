// Running sums, products and extrema. A block starts from the merge of the step's carry and the
// earlier parts' totals. Tile by tile, each lane folds a few consecutive samples, the lanes' states
// are scanned, and each lane goes over its samples again to write them.
#include "engine/stats/scan.h"

#include <cstdint>
#include <type_traits>

#include "engine/cuda/kernels/elements.cuh"
#include "engine/cuda/kernels/sweep.h"
#include "engine/cuda/kernels/thread_map.cuh"

namespace tdreduce::gpu {
namespace {

// Returns the merge of `carry` and the earlier lanes' states, and merges those of all lanes into
// `carry` (Hillis and Steele). The whole block must call this.
template <class F>
__device__ __forceinline__ typename F::State ScanLanes(typename F::State own,
                                                       typename F::State& carry,
                                                       const ThreadCoord& coord, int lanes,
                                                       const Statistic& statistic) {
  using State = typename F::State;
  State* const slot = reinterpret_cast<State*>(shared_memory) + ThreadIndex();
  if (coord.lane == 0) own = F::Merge(carry, own, statistic);
  *slot = own;
  __syncthreads();
#pragma unroll 1
  for (int distance = 1; distance < lanes; distance *= 2) {
    if (coord.lane >= distance) own = F::Merge(slot[-distance * coord.lane_step], own, statistic);
    __syncthreads();
    *slot = own;
    __syncthreads();
  }
  const State before = coord.lane == 0 ? carry : slot[-coord.lane_step];
  carry = slot[(lanes - 1 - coord.lane) * coord.lane_step];
  __syncthreads();
  return before;
}

template <class F>
__device__ __forceinline__ void ScanPart(const SweepTask& task) {
  using State = typename F::State;
  using Input = typename F::Input;
  const Cut& cut = task.cut;
  const Statistic statistic = task.statistic;
  const ThreadWork work = WorkOf(cut, task.first_block);
  const ThreadCoord& coord = work.coord;
  const int lanes = cut.thread_map.lanes;
  const int count = work.active ? work.count : 0;
  const RunLocator locator = {task.reduced, OffsetOf(task.kept, work.cell), work.first};
  const int64_t first = task.first + work.first;
  const int64_t length = task.whole_length;
  auto* const totals = reinterpret_cast<State*>(task.totals);
  const auto sweep = [&](State state, int begin, int end, int stride, bool writes) {
    ForEachElement<Input>(
        task.elements, locator, begin, end, stride, statistic.skip_nan,
        [&](Input x, double weight, int sample, int64_t offset) {
          if (weight != 0) {
            const State one = ScanStateOf<F>(x, first + sample, length, statistic);
            state = F::Merge(state, one, statistic);
          }
          if (!writes) return;
          StoreElement(task.output.dtype, task.output.data, offset,
                       ScanResult<F>(state, length, statistic, task.output.finish));
        });
    return state;
  };

  State carry;
  if (cut.parts > 1 || task.writes_carry) {
    if (task.totals_only || cut.parts == 1) {
      carry = sweep({}, coord.lane, count, lanes, false);
    } else if (work.active) {
      const int parts = task.writes_carry ? cut.parts : work.part;
      carry = MergeEvery<F>(totals + work.cell, parts, cut.cells, coord, lanes, statistic);
    }
    carry = JoinLanes<F>(carry, coord, lanes, statistic);
  }
  const bool leads = work.active && coord.lane == 0;
  if (task.totals_only) {
    if (leads) totals[work.part * cut.cells + work.cell] = carry;
    return;
  }
  if (task.carry != nullptr && work.active) {
    carry = F::Merge(reinterpret_cast<const State*>(task.carry)[work.cell], carry, statistic);
  }
  if (task.writes_carry) {
    if (leads) reinterpret_cast<State*>(task.output.data)[work.cell] = carry;
    return;
  }

  // A lane that is alone takes its part in one go.
  const int lane_samples = lanes == 1 ? work.count : kSweepLaneSamples;
  for (int tile = 0; tile < work.count; tile += lanes * lane_samples) {
    const int begin = tile + coord.lane * lane_samples;
    const int end = Smaller(begin + lane_samples, count);
    const State before =
        lanes == 1 ? carry
                   : ScanLanes<F>(sweep({}, begin, end, 1, false), carry, coord, lanes, statistic);
    sweep(before, begin, end, 1, true);
  }
}

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    ScanKernel(TaskTable<SweepTask> table) {
  const SweepTask& task = TaskOfBlock(table);
  VisitFamily(task.statistic.family, [&]<class F>(F) {
    if constexpr (F::kScans) ScanPart<F>(task);
  });
}

}  // namespace

cudaError_t LaunchScan(const TaskTable<SweepTask>& table, cudaStream_t stream) {
  return Launch(ScanKernel, table, stream);
}

}  // namespace tdreduce::gpu
