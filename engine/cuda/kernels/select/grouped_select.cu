// Quantiles with weights, or of segments. A counting sort lists the samples of each segment. The
// threads of a cell then find a key a digit at a time, from the masses of the digits, and read its
// samples again for each. Masses are integers, so the order of the lists does not matter.
#include <cstdint>

#include "engine/cuda/kernels/select/keys.cuh"
#include "engine/cuda/kernels/select/select.h"
#include "engine/cuda/kernels/thread_map.cuh"

namespace tdreduce::gpu {
namespace {

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    ListSamplesKernel(TaskTable<ListingTask> table, ListingPhase phase) {
  const ListingTask& task = TaskOfBlock(table);
  const SampleLists& lists = task.lists;
  const int64_t i = int64_t{BlockIndex() - task.first_block} * kBlockThreads + ThreadIndex();
  if (phase == ListingPhase::kClear) {
    if (i < task.segments.count) lists.counts[i] = 0;
    if (i == 0) *lists.placed = *lists.long_count = 0;
  } else if (phase == ListingPhase::kPlace) {
    if (i >= task.segments.count) return;
    lists.ends[i] = atomicAdd(lists.placed, lists.counts[i]);
    if (lists.counts[i] > kLongListSamples) {
      lists.long_segments[atomicAdd(lists.long_count, Count{1})] = i;
    }
  } else if (const int64_t segment = i < task.samples ? SegmentOf(task.segments, i) : -1;
             segment >= 0) {
    if (phase == ListingPhase::kCount) {
      atomicAdd(lists.counts + segment, Count{1});
    } else {
      lists.samples[atomicAdd(lists.ends + segment, Count{1})] = i;
    }
  }
}

// A thread's share of the samples of one result cell. All threads of a block must make the same
// calls, also those without a cell.
struct ListedCell {
  const SelectTask& task;
  GroupedCellState& shared;
  int lane = 0;
  int lanes = 1;
  int64_t cell = 0;
  const int64_t* samples = nullptr;  // Null for all of them, in order.
  int64_t count = 0;
  int mass_exponent = 0;

  template <class Visitor>
  __device__ __forceinline__ void ForEachOwn(Visitor&& visit) const {
#pragma unroll 1
    for (int64_t i = lane; i < count; i += lanes) {
      const WeightedKey sample = LoadKey(task, cell, samples != nullptr ? samples[i] : i);
      if (sample.weight != 0) visit(sample);
    }
  }

  // Sets the scale of the masses, and leaves their total and the NaNs in shared memory.
  __device__ __forceinline__ void Survey() {
    if (lane == 0) shared.largest_weight = shared.nans = shared.total[0] = shared.total[1] = 0;
    __syncthreads();
    Count largest = 0;
    bool has_nan = false;
    ForEachOwn([&](const WeightedKey& sample) {
      largest = LargerCount(largest, BitCastTo<Count>(sample.weight));
      has_nan |= IsNanKey(task.order, SignedKey(sample.key, task.order));
    });
    atomicMax(&shared.largest_weight, largest);
    if (has_nan) atomicAdd(&shared.nans, Count{1});
    __syncthreads();
    mass_exponent = MassExponent(shared.largest_weight, task.interpolation);
    Mass total = 0;
    ForEachOwn([&](const WeightedKey& sample) { total += MassOf(sample.weight, mass_exponent); });
    AtomicAddMass(shared.total, static_cast<Count>(total));
    atomicAdd(shared.total + 1, static_cast<Count>(total >> 64));
    __syncthreads();
  }

  // The key of that rank. Sets `is_last` to whether the next rank belongs to a greater key.
  __device__ __forceinline__ uint64_t KeyOfRank(Mass rank, bool& is_last) const {
    uint64_t found = 0;
#pragma unroll 1
    for (int shift = 64 - kShortDigitBits; shift >= 64 - task.key_bits();
         shift -= kShortDigitBits) {
      for (int bin = lane; bin < kShortBins; bin += lanes) {
        shared.bins[bin][0] = shared.bins[bin][1] = 0;
      }
      __syncthreads();
      ForEachOwn([&](const WeightedKey& sample) {
        if (PrefixOf(sample.key, shift + kShortDigitBits) != found) return;
        AtomicAddMass(shared.bins[(sample.key >> shift) % kShortBins],
                      MassOf(sample.weight, mass_exponent));
      });
      __syncthreads();
      uint64_t bin = 0;
      for (; bin < kShortBins - 1 && rank >= MassAt(shared.bins[bin]); ++bin) {
        rank -= MassAt(shared.bins[bin]);
      }
      is_last = rank + 1 == MassAt(shared.bins[bin]);
      found |= bin << shift;
      __syncthreads();
    }
    return found;
  }

  // The least key above this one, or without `is_wanted` the key itself. It is found as the maximum
  // of the flipped keys, which can start from 0.
  __device__ __forceinline__ uint64_t KeyAfter(uint64_t key, bool is_wanted) const {
    if (lane == 0) shared.flipped_next = 0;
    __syncthreads();
    if (is_wanted) {
      Count flipped = 0;
      ForEachOwn([&](const WeightedKey& sample) {
        if (sample.key > key) flipped = LargerCount(flipped, ~sample.key);
      });
      atomicMax(&shared.flipped_next, flipped);
    }
    __syncthreads();
    return is_wanted ? ~shared.flipped_next : key;
  }
};

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    GroupedSelectKernel(TaskTable<GroupedSelectTask> table) {
  const GroupedSelectTask& task = TaskOfBlock(table);
  const SelectTask& select = task.select;
  const SampleLists& lists = task.lists;
  const ThreadWork work = WorkOf(select.cut, task.first_block);
  ListedCell cell = {select, reinterpret_cast<GroupedCellState*>(shared_memory)[work.coord.cell],
                     work.coord.lane, select.cut.thread_map.lanes, work.cell % task.cells};
  int64_t segment = work.cell / task.cells;
  bool active = work.active;
  if (task.takes_long_lists) {
    if (static_cast<Count>(segment) >= *lists.long_count) return;  // The whole block does.
    segment = lists.long_segments[segment];
  } else if (active && lists.counts != nullptr) {
    active = lists.counts[segment] <= kLongListSamples;
  }
  if (active && lists.counts != nullptr) {
    cell.count = static_cast<int64_t>(lists.counts[segment]);
    cell.samples = lists.samples + lists.ends[segment] - cell.count;
  } else if (active) {
    cell.count = task.samples;
  }

  cell.Survey();
  const Mass total = MassAt(cell.shared.total);
#pragma unroll 1
  for (int quantile = 0; quantile < select.quantile_count; ++quantile) {
    const RanksIn<Mass> ranks =
        RanksOf<Mass>(select.quantiles[quantile].q, total > 0 ? total : 1, select.interpolation);
    bool is_last = false;
    const uint64_t lower = cell.KeyOfRank(ranks.lower, is_last);
    const uint64_t upper = cell.KeyAfter(lower, is_last && ranks.fraction != 0);
    if (!active || cell.lane != 0) continue;
    StoreQuantile(select, task.segments.FirstResultCell(cell.cell) + segment * task.segments.inner,
                  quantile, {total == 0, cell.shared.nans > 0, lower, upper, ranks.fraction});
  }
}

}  // namespace

cudaError_t LaunchListSamples(const TaskTable<ListingTask>& table, cudaStream_t stream,
                              ListingPhase phase) {
  return Launch(ListSamplesKernel, table, stream, phase);
}

cudaError_t LaunchGroupedSelect(const TaskTable<GroupedSelectTask>& table, cudaStream_t stream) {
  return Launch(GroupedSelectKernel, table, stream);
}

}  // namespace tdreduce::gpu
