// Tallies the keys within the intervals of a search, as stats/key_tally.h defines. All words are
// sums or maxima of integers, so only the order within a list depends on the schedule.
#include <cstdint>

#include "engine/cuda/kernels/select/keys.cuh"
#include "engine/cuda/kernels/select/select.h"
#include "engine/cuda/kernels/thread_map.cuh"

namespace tdreduce::gpu {
namespace {

// What a thread has yet to add to the header of one tally. Most keys of a thread fall in the same
// tally, and an atomic for each would queue at the header's four words.
struct PendingHeader {
  Count* tally = nullptr;
  Count count = 0;
  Count above_low = 0;
  Count below_high = 0;
  Count largest_weight = 0;

  __device__ void Flush() const {
    if (tally == nullptr) return;
    if (count > 0) atomicAdd(tally + kTallyCount, count);
    atomicMax(tally + kTallyAboveLow, above_low);
    atomicMax(tally + kTallyBelowHigh, below_high);
    if (largest_weight > 0) atomicMax(tally + kTallyLargestWeight, largest_weight);
  }
};

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    ClearTalliesKernel(TaskTable<TallyTask> table) {
  const TallyTask& task = TaskOfBlock(table);
  const int64_t first = int64_t{BlockIndex() - task.first_block} * kClearedWords;
  for (int i = ThreadIndex(); i < kClearedWords && first + i < task.words; i += kBlockThreads) {
    task.tallies[first + i] = 0;
  }
}

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    TallyKernel(TaskTable<TallyTask> table) {
  const TallyTask& task = TaskOfBlock(table);
  const SelectTask& select = task.select;
  const ThreadWork work = WorkOf(select.cut, task.first_block);
  if (!work.active) return;
  const bool weighted = task.weighted;
  const int64_t first_cell = task.segments.FirstResultCell(work.cell);

  PendingHeader header;
#pragma unroll 1
  for (int i = work.coord.lane; i < work.count; i += select.cut.thread_map.lanes) {
    const int64_t segment = SegmentOf(task.segments, work.first + i);
    if (segment < 0) continue;
    const WeightedKey sample = LoadKey(select, work.cell, work.first + i);
    if (sample.weight == 0) continue;
    const int64_t key = SignedKey(sample.key, select.order);
    const KeyInterval* const interval = FindInterval(
        task.intervals + (first_cell + segment * task.segments.inner) * task.intervals_per_cell,
        task.intervals_per_cell, key);
    if (interval == nullptr) continue;

    Count* const tally = task.tallies + interval->offset;
    if (tally != header.tally) {
      header.Flush();
      header = {tally};
    }
    const Count distance = interval->DistanceOf(key);
    header.above_low = LargerCount(header.above_low, distance);
    header.below_high = LargerCount(header.below_high, interval->span - distance);
    if (weighted) {
      header.largest_weight = LargerCount(header.largest_weight, BitCastTo<Count>(sample.weight));
    }
    const Count mass = MassOf(sample.weight, interval->mass_exponent);
    Count* const body = tally + kTallyHeaderWords;
    if (interval->shift != KeyInterval::kListed) {
      ++header.count;
      Count* const bin = body + (distance >> interval->shift) * BinWords(weighted);
      atomicAdd(bin, Count{1});
      if (weighted) AtomicAddMass(bin + 1, mass);
    } else if (const Count number = atomicAdd(tally + kTallyCount, Count{1});
               number < static_cast<Count>(interval->length)) {
      Count* const entry = body + number * EntryWords(weighted);
      entry[0] = key;
      if (weighted) entry[1] = mass;
    }
  }
  header.Flush();
}

}  // namespace

cudaError_t LaunchClearTallies(const TaskTable<TallyTask>& table, cudaStream_t stream) {
  return Launch(ClearTalliesKernel, table, stream);
}

cudaError_t LaunchTally(const TaskTable<TallyTask>& table, cudaStream_t stream) {
  return Launch(TallyKernel, table, stream);
}

}  // namespace tdreduce::gpu
