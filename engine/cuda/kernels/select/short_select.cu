// Quantiles of cells whose keys fit in shared memory, several cells to a block. Memory is read once
// however many quantiles there are.
#include <cstdint>

#include "engine/cuda/kernels/select/keys.cuh"
#include "engine/cuda/kernels/select/select.h"
#include "engine/cuda/kernels/thread_map.cuh"

namespace tdreduce::gpu {
namespace {

// Stands where a sample does not count. No key is larger, so the ranks of those that do are kept.
constexpr uint64_t kLastKey = ~uint64_t{0};

// A cell's keys, interleaved with its neighbours' so that threads fall on different banks.
struct Cell {
  uint64_t* keys = nullptr;
  int size = 0;
  ThreadCoord coord;
  int lanes = 1;

  __device__ uint64_t& operator[](int i) const { return keys[i * coord.lane_step]; }
};

// Batcher's bitonic network. The whole block must call this.
__device__ void Sort(const Cell& cell) {
  for (int span = 2; span <= cell.size; span *= 2) {
    for (int distance = span / 2; distance > 0; distance /= 2) {
      for (int pair = cell.coord.lane; pair < cell.size / 2; pair += cell.lanes) {
        const int i = 2 * pair - (pair & (distance - 1));
        const uint64_t a = cell[i];
        const uint64_t b = cell[i + distance];
        if ((a > b) != ((i & span) == 0)) continue;
        cell[i] = b;
        cell[i + distance] = a;
      }
      __syncthreads();
    }
  }
}

struct KeyPair {
  uint64_t lower = 0;
  uint64_t upper = 0;
};

// Both ranks share the first of the cell's two histograms until their digits part. The whole block
// must call this.
__device__ KeyPair Select(const Cell& cell, unsigned* bins, int key_bits, const Ranks& ranks) {
  KeyPair found;
  auto lower_rank = static_cast<int>(ranks.lower);
  auto upper_rank = static_cast<int>(ranks.upper);
  for (int shift = 64 - kShortDigitBits; shift >= 64 - key_bits; shift -= kShortDigitBits) {
    for (int bin = cell.coord.lane; bin < 2 * kShortBins; bin += cell.lanes) bins[bin] = 0;
    __syncthreads();
    for (int i = cell.coord.lane; i < cell.size; i += cell.lanes) {
      const uint64_t key = cell[i];
      const uint64_t prefix = PrefixOf(key, shift + kShortDigitBits);
      if (prefix != found.lower && prefix != found.upper) continue;
      atomicAdd(bins + (prefix == found.lower ? 0 : kShortBins) + (key >> shift) % kShortBins, 1U);
    }
    __syncthreads();
    const unsigned* upper_bins = bins + (found.upper == found.lower ? 0 : kShortBins);
    found.lower |= BinOfRank<kShortBins>(bins, lower_rank) << shift;
    found.upper |= BinOfRank<kShortBins>(upper_bins, upper_rank) << shift;
    __syncthreads();
  }
  return found;
}

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    ShortSelectKernel(TaskTable<SelectTask> table) {
  const SelectTask& task = TaskOfBlock(table);
  const ThreadWork work = WorkOf(task.cut, task.first_block);
  const ThreadCoord& coord = work.coord;
  const int lanes = task.cut.thread_map.lanes;
  const int tile_cells = task.cut.thread_map.tile_cells();
  auto* const keys = reinterpret_cast<uint64_t*>(shared_memory);
  auto* const tallies = reinterpret_cast<unsigned*>(keys + tile_cells * task.padded_samples);
  const int column = coord.cell % coord.lane_step;
  const Cell cell = {keys + (coord.cell - column) * task.padded_samples + column,
                     task.padded_samples, coord, lanes};
  unsigned& count = tallies[coord.cell];
  unsigned& nans = tallies[tile_cells + coord.cell];

  if (coord.lane == 0) count = nans = 0;
  for (int i = coord.lane; i < cell.size; i += lanes) cell[i] = kLastKey;
  __syncthreads();
  if (work.active) {
    unsigned own_count = 0;
    const bool has_nan = ForEachKey(task, work.cell, 0, coord.lane, work.count, lanes,
                                    [&](uint64_t key, int sample) {
                                      cell[sample] = key;
                                      ++own_count;
                                    });
    atomicAdd(&count, own_count);
    if (has_nan) atomicAdd(&nans, 1U);
  }
  __syncthreads();

  // Once sorted, the lanes share out the quantiles. Otherwise they work together on each.
  const bool sorts = task.sorts;
  if (sorts) Sort(cell);
  for (int quantile = sorts ? coord.lane : 0; quantile < task.quantile_count;
       quantile += sorts ? lanes : 1) {
    const Ranks ranks = RanksWanted(task, quantile, count);
    const KeyPair found =
        sorts ? KeyPair{cell[static_cast<int>(ranks.lower)], cell[static_cast<int>(ranks.upper)]}
              : Select(cell, tallies + 2 * (tile_cells + coord.cell * kShortBins), task.key_bits(),
                       ranks);
    if (work.active && (sorts || coord.lane == 0)) {
      WriteQuantile(task, work.cell, quantile, count, nans > 0, found.lower, found.upper);
    }
  }
}

}  // namespace

cudaError_t LaunchShortSelect(const TaskTable<SelectTask>& table, cudaStream_t stream) {
  return Launch(ShortSelectKernel, table, stream);
}

}  // namespace tdreduce::gpu
