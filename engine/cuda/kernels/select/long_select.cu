// Quantiles of cells that many blocks share. Each pass reads the elements once for all quantiles:
// one kernel counts the next digit of the keys that are still candidates, and another narrows every
// search by it. Counts are integers, so the order of the atomic additions does not matter.
#include <cstdint>

#include "engine/cuda/kernels/select/keys.cuh"
#include "engine/cuda/kernels/select/select.h"
#include "engine/cuda/kernels/thread_map.cuh"

namespace tdreduce::gpu {
namespace {

// The searches of one cell. Those with equal prefixes share the histogram of one of them.
struct Searches {
  Search* searches = nullptr;
  Count* histograms = nullptr;
  int count = 0;

  __device__ Searches(const SelectTask& task, int64_t cell)
      : searches(task.searches + cell * 2 * task.quantile_count),
        histograms(task.histograms + cell * 2 * task.quantile_count * kLongBins),
        count(2 * task.quantile_count) {}

  // Which histogram counts keys with this prefix, or -1. The prefixes of the lower ranks are in
  // order, and so are those of the upper ranks.
  __device__ __forceinline__ int HistogramOf(uint64_t prefix) const {
    for (int side = 0; side < 2; ++side) {
      int low = 0;
      int high = count / 2 - 1;
      while (low < high) {
        const int middle = (low + high) / 2;
        if (searches[2 * middle + side].prefix < prefix) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      if (searches[2 * low + side].prefix == prefix) return 2 * low + side;
    }
    return -1;
  }
};

// Where the digit of a pass begins.
__device__ int ShiftOf(int pass) { return 64 - (pass + 1) * kLongDigitBits; }
__device__ int PassesOf(const SelectTask& task) { return task.key_bits() / kLongDigitBits; }

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    CountKernel(TaskTable<SelectTask> table, int pass) {
  const SelectTask& task = TaskOfBlock(table);
  if (pass >= PassesOf(task)) return;
  const ThreadWork work = WorkOf(task.cut, task.first_block);
  const Searches cell(task, work.cell);
  const int shift = ShiftOf(pass);
  auto* const bins = reinterpret_cast<unsigned*>(shared_memory);
  const int shared_bins = Smaller(cell.count, kSharedHistograms) * kLongBins;

  for (int bin = ThreadIndex(); bin < shared_bins; bin += kBlockThreads) bins[bin] = 0;
  __syncthreads();
  const bool has_nan = ForEachKey(
      task, work.cell, work.first, ThreadIndex(), work.count, kBlockThreads,
      [&](uint64_t key, int) {
        const int histogram = cell.HistogramOf(PrefixOf(key, shift + kLongDigitBits));
        if (histogram < 0) return;
        const int bin = histogram * kLongBins + static_cast<int>((key >> shift) % kLongBins);
        if (bin < shared_bins) {
          atomicAdd(bins + bin, 1U);
        } else {
          atomicAdd(cell.histograms + bin, Count{1});
        }
      });
  if (has_nan) atomicAdd(task.nans + work.cell, Count{1});
  __syncthreads();
  for (int bin = ThreadIndex(); bin < shared_bins; bin += kBlockThreads) {
    if (bins[bin] != 0) atomicAdd(cell.histograms + bin, Count{bins[bin]});
  }
}

// Finds the next digit of search i. In the first pass, one histogram has counted the whole cell.
__device__ void Advance(const SelectTask& task, const Searches& cell, int i, int pass) {
  Search& search = cell.searches[i];
  const Count* bins = cell.histograms + cell.HistogramOf(search.prefix) * kLongBins;
  if (pass == 0) {
    Count count = 0;
    for (int bin = 0; bin < kLongBins; ++bin) count += bins[bin];
    search.cell_count = static_cast<int64_t>(count);
    const Ranks ranks = RanksWanted(task, i / 2, search.cell_count);
    search.rank = i % 2 == 0 ? ranks.lower : ranks.upper;
  }
  int64_t rank = search.rank;
  search.next_prefix = search.prefix | BinOfRank<kLongBins>(bins, rank) << ShiftOf(pass);
  search.rank = rank;
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    NarrowKernel(TaskTable<SelectTask> table, int pass) {
  const SelectTask& task = TaskOfBlock(table);
  if (pass >= PassesOf(task)) return;
  const int cell_index = BlockIndex() - task.first_block;
  const Searches cell(task, cell_index);

  if (pass < 0 && ThreadIndex() == 0) task.nans[cell_index] = 0;
  for (int i = ThreadIndex(); i < cell.count; i += kBlockThreads) {
    if (pass < 0) {
      cell.searches[i] = {};
    } else {
      Advance(task, cell, i, pass);
    }
  }
  __syncthreads();  // Others are still reading the prefixes and the histograms.
  if (pass == PassesOf(task) - 1) {
    for (int i = ThreadIndex(); i < task.quantile_count; i += kBlockThreads) {
      const Search* pair = cell.searches + 2 * i;
      WriteQuantile(task, cell_index, i, pair[0].cell_count, task.nans[cell_index] > 0,
                    pair[0].next_prefix, pair[1].next_prefix);
    }
    return;
  }
  for (int i = ThreadIndex(); i < cell.count; i += kBlockThreads) {
    cell.searches[i].prefix = cell.searches[i].next_prefix;
  }
  for (int bin = ThreadIndex(); bin < cell.count * kLongBins; bin += kBlockThreads) {
    cell.histograms[bin] = 0;
  }
}

}  // namespace

cudaError_t LaunchCount(const TaskTable<SelectTask>& table, cudaStream_t stream, int pass) {
  return Launch(CountKernel, table, stream, pass);
}

cudaError_t LaunchNarrow(const TaskTable<SelectTask>& table, cudaStream_t stream, int pass) {
  return Launch(NarrowKernel, table, stream, pass);
}

}  // namespace tdreduce::gpu
