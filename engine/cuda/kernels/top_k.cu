// Top-k. Each block sorts its part and hands on the best k, its leaders. In a second launch each
// leader finds its rank among those of all parts by binary search.
#include <cstdint>

#include "engine/cuda/kernels/wide.cuh"

namespace tdreduce::gpu {
namespace {

// Stands where a sample does not count, and comes after all that do.
constexpr int64_t kNoPosition = INT64_MAX;

__device__ bool Leads(const Ranking& ranking, const RankedSample& a, const RankedSample& b) {
  return a.position != kNoPosition && (b.position == kNoPosition || ranking(a, b));
}

__device__ RankedSample LoadRanked(const TopKTask& task, int64_t cell, int64_t position) {
  if (task.ranking.order == DType::kFloat64) {
    const auto [x, weight] = LoadSample<double>(task.work, cell, position);
    return {BitCastTo<uint64_t>(x), weight != 0 ? position : kNoPosition};
  }
  const auto [x, weight] = LoadSample<int64_t>(task.work, cell, position);
  return {static_cast<uint64_t>(x), weight != 0 ? position : kNoPosition};
}

// How many of the sorted samples come before this one.
__device__ int CountLeading(const Ranking& ranking, const RankedSample* sorted, int count,
                            const RankedSample& sample) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (Leads(ranking, sorted[middle], sample)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    TopKKernel(TaskTable<TopKTask> table) {
  const TopKTask& task = TaskOfBlock(table);
  const WidePart part(task.work, task.first_block);
  const Ranking ranking = task.ranking;
  const int size = task.padded_samples;
  auto* const samples = reinterpret_cast<RankedSample*>(shared_memory);
  for (int i = ThreadIndex(); i < size; i += kBlockThreads) {
    samples[i] = LoadRanked(task, part.cell, part.first_sample + i);
  }
  __syncthreads();
  // Batcher's bitonic network.
  for (int span = 2; span <= size; span *= 2) {
    for (int distance = span / 2; distance > 0; distance /= 2) {
      for (int pair = ThreadIndex(); pair < size / 2; pair += kBlockThreads) {
        const int i = 2 * pair - (pair & (distance - 1));
        const RankedSample a = samples[i];
        const RankedSample b = samples[i + distance];
        if (Leads(ranking, b, a) != ((i & span) == 0)) continue;
        samples[i] = b;
        samples[i + distance] = a;
      }
      __syncthreads();
    }
  }
  for (int i = ThreadIndex(); i < task.kept; i += kBlockThreads) {
    task.leaders[part.number * task.kept + i] = samples[i];
  }
  if (ThreadIndex() == 0) {
    task.counts[part.number] = CountLeading(ranking, samples, task.kept, {0, kNoPosition});
  }
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    TopKMergeKernel(TaskTable<TopKTask> table) {
  const TopKTask& task = TaskOfBlock(table);
  const WideWork& work = task.work;
  const WidePart part(work, task.first_block);
  const RankedSample* const leaders = task.leaders + part.cell * work.parts * task.kept;
  const int32_t* const counts = task.counts + part.cell * work.parts;
  int64_t* const state = reinterpret_cast<int64_t*>(work.states) + part.cell * work.words;
  auto* const best = reinterpret_cast<RankedSample*>(state + 1);

  for (int i = ThreadIndex(); i < counts[part.part]; i += kBlockThreads) {
    const RankedSample own = leaders[int64_t{part.part} * task.kept + i];
    int64_t rank = 0;
    for (int64_t other = 0; other < work.parts && rank < task.k; ++other) {
      rank += CountLeading(task.ranking, leaders + other * task.kept, counts[other], own);
    }
    if (rank < task.k) best[rank] = own;
  }
  if (part.part > 0) return;
  int64_t count = 0;
  for (int other = 0; other < work.parts && count < task.k; ++other) count += counts[other];
  for (int64_t rank = count + ThreadIndex(); rank < task.k; rank += kBlockThreads) best[rank] = {};
  if (ThreadIndex() == 0) *state = count < task.k ? count : task.k;
}

}  // namespace

cudaError_t LaunchTopK(const TaskTable<TopKTask>& table, cudaStream_t stream) {
  return Launch(TopKKernel, table, stream);
}

cudaError_t LaunchTopKMerge(const TaskTable<TopKTask>& table, cudaStream_t stream) {
  return Launch(TopKMergeKernel, table, stream);
}

}  // namespace tdreduce::gpu
