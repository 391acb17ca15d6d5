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

// What some consecutive samples do to the state that reaches them.
template <class F>
struct Stretch {
  typename F::State state;  // From their last reset on.
  ResetFlag resets = 0;
};

template <class F>
__device__ __forceinline__ Stretch<F> Join(const Stretch<F>& first, const Stretch<F>& second,
                                           const SweepTask& task) {
  if (second.resets != 0) return second;
  return {Continued<F>(first.state, second.state, task.discount, task.statistic), first.resets};
}

// Returns `carry` joined with the earlier lanes' stretches, and joins those of all lanes to `carry`
// (Hillis and Steele). The whole block must call this.
template <class F>
__device__ __forceinline__ Stretch<F> ScanLanes(Stretch<F> own, Stretch<F>& carry,
                                                const ThreadCoord& coord, const SweepTask& task) {
  const int lanes = task.cut.thread_map.lanes;
  Stretch<F>* const slot = reinterpret_cast<Stretch<F>*>(shared_memory) + ThreadIndex();
  if (coord.lane == 0) own = Join(carry, own, task);
  *slot = own;
  __syncthreads();
#pragma unroll 1
  for (int distance = 1; distance < lanes; distance *= 2) {
    if (coord.lane >= distance) own = Join(slot[-distance * coord.lane_step], own, task);
    __syncthreads();
    *slot = own;
    __syncthreads();
  }
  const Stretch<F> before = coord.lane == 0 ? carry : slot[-coord.lane_step];
  carry = slot[(lanes - 1 - coord.lane) * coord.lane_step];
  __syncthreads();
  return before;
}

// Finds the samples of a part of one cell, in the direction of the scan.
struct LineLocator {
  int64_t start = 0;
  int64_t step = 0;

  __device__ int64_t Offset(int sample) const { return start + sample * step; }
};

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
  const int64_t inner = task.reduced.outer_stride;  // The samples of a scan are one run.
  const LineLocator locator = {
      OffsetOf(task.kept, work.cell) +
          inner * (task.reverse ? cut.samples - 1 - work.first : work.first),
      task.reverse ? -inner : inner};
  const int64_t first = task.first + work.first;
  const int64_t length = task.whole_length;
  const Factor& reset = task.reset;
  auto* const totals = reinterpret_cast<Stretch<F>*>(task.totals);
  const auto sweep = [&](Stretch<F> own, int begin, int end, int stride, bool writes) {
    ForEachElement<Input>(
        task.elements, locator, begin, end, stride, statistic.skip_nan,
        [&](Input x, double weight, int sample, int64_t offset) {
          if (reset.present() && reset.data[OffsetOf(reset.runs, offset)] != std::byte{0}) {
            own = {State(), 1};
          }
          if (weight != 0) {
            const State one = ScanStateOf<F>(x, first + sample, length, statistic);
            own.state = Continued<F>(own.state, one, task.discount, statistic);
          }
          if (!writes) return;
          StoreElement(
              task.output.dtype, task.output.data, offset,
              ScanResult<F>(own.state, length, task.reverse, statistic, task.output.finish));
        });
    return own;
  };

  Stretch<F> carry;
  if (task.carry != nullptr && work.active && !task.totals_only) {
    carry.state = reinterpret_cast<const State*>(task.carry)[work.cell];
  }
  const bool has_totals = cut.parts > 1 && !task.totals_only;
  if (has_totals) {
    const int parts = !work.active ? 0 : task.writes_carry ? cut.parts : work.part;
    const int share = (parts + lanes - 1) / lanes;
    Stretch<F> own;
#pragma unroll 1
    for (int part = coord.lane * share; part < Smaller((coord.lane + 1) * share, parts); ++part) {
      own = Join(own, totals[part * cut.cells + work.cell], task);
    }
    ScanLanes(own, carry, coord, task);
  }

  const bool writes = !task.totals_only && !task.writes_carry;
  // Where only a total is wanted and the order is free, lanes take turns, which coalesces loads.
  const bool interleaves = !writes && task.discount == 1 && !reset.present();
  const int lane_samples = interleaves || lanes == 1 ? work.count : kSweepLaneSamples;
  const int tile_samples = interleaves ? work.count : lanes * lane_samples;
  const int samples = has_totals && task.writes_carry ? 0 : work.count;
  for (int tile = 0; tile < samples; tile += tile_samples) {
    const int begin = tile + coord.lane * (interleaves ? 1 : lane_samples);
    const int end = interleaves ? count : Smaller(begin + lane_samples, count);
    // A lane that is alone writes its part in one go.
    const Stretch<F> before =
        writes && lanes == 1
            ? carry
            : ScanLanes(sweep({}, begin, end, interleaves ? lanes : 1, false), carry, coord, task);
    if (writes) sweep(before, begin, end, 1, true);
  }

  if (!work.active || coord.lane != 0) return;
  if (task.totals_only) {
    totals[work.part * cut.cells + work.cell] = carry;
  } else if (task.writes_carry) {
    reinterpret_cast<State*>(task.output.data)[work.cell] = carry.state;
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
