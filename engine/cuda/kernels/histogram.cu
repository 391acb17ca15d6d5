// Histograms. Counts are added by atomics. Weights are not, since their sum would then depend on
// the schedule: each bin belongs to one thread, which adds its weights in the order of the samples.
#include <cstdint>

#include "engine/cuda/kernels/wide.cuh"

namespace tdreduce::gpu {
namespace {

using BinCount = unsigned long long;  // NOLINT(google-runtime-int): what atomicAdd takes.

__device__ void CountSamples(const HistogramTask& task, const WidePart& part, BinCount* counts) {
  for (int i = ThreadIndex(); i < task.work.part_samples; i += kBlockThreads) {
    const auto [x, weight] = LoadSample<double>(task.work, part.cell, part.first_sample + i);
    const int32_t bin = task.bins.Find(x);
    if (weight != 0 && bin < task.bins.count) atomicAdd(counts + bin, BinCount{1});
  }
}

// The threads load a sample each, and then each adds those that fall in its own bins, in order. The
// whole block must call this.
__device__ void WeighSamples(const HistogramTask& task, const WidePart& part, double* sums) {
  auto* const weights = reinterpret_cast<double*>(shared_memory);
  auto* const bins = reinterpret_cast<int32_t*>(weights + kBlockThreads);
  for (int first = 0; first < task.work.part_samples; first += kBlockThreads) {
    const int count = Smaller(kBlockThreads, task.work.part_samples - first);
    const auto [x, weight] =
        LoadSample<double>(task.work, part.cell, part.first_sample + first + ThreadIndex());
    weights[ThreadIndex()] = weight;
    bins[ThreadIndex()] = task.bins.Find(x);
    __syncthreads();
    for (int i = 0; i < count; ++i) {
      if (bins[i] % kBlockThreads == ThreadIndex()) sums[bins[i]] += weights[i];
    }
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    HistogramKernel(TaskTable<HistogramTask> table) {
  const HistogramTask& task = TaskOfBlock(table);
  const WidePart part(task.work, task.first_block);
  const int64_t words = task.work.words;
  BinCount* const result = reinterpret_cast<BinCount*>(task.parts) + part.number * words;
  const bool is_shared = words <= kSharedHistogramWords;
  BinCount* const own =
      is_shared ? reinterpret_cast<BinCount*>(shared_memory + kHistogramStagingBytes) : result;
  for (int64_t i = ThreadIndex(); i < words; i += kBlockThreads) own[i] = 0;
  __syncthreads();
  if (task.weighted) {
    WeighSamples(task, part, reinterpret_cast<double*>(own));
  } else {
    CountSamples(task, part, own);
  }
  __syncthreads();
  for (int64_t i = ThreadIndex(); i < words && is_shared; i += kBlockThreads) result[i] = own[i];
}

template <class Word>
__device__ void AddParts(const HistogramTask& task, int64_t word) {
  const WideWork& work = task.work;
  const Word* const parts = reinterpret_cast<const Word*>(task.parts) +
                            word / work.words * work.parts * work.words + word % work.words;
  Word total = 0;
  for (int part = 0; part < work.parts; ++part) total += parts[part * work.words];
  reinterpret_cast<Word*>(work.states)[word] = total;
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    HistogramMergeKernel(TaskTable<HistogramTask> table) {
  const HistogramTask& task = TaskOfBlock(table);
  const int64_t word = int64_t{BlockIndex() - task.first_block} * kBlockThreads + ThreadIndex();
  if (word >= task.work.cells * task.work.words) return;
  task.weighted ? AddParts<double>(task, word) : AddParts<BinCount>(task, word);
}

}  // namespace

cudaError_t LaunchHistogram(const TaskTable<HistogramTask>& table, cudaStream_t stream) {
  return Launch(HistogramKernel, table, stream);
}

cudaError_t LaunchHistogramMerge(const TaskTable<HistogramTask>& table, cudaStream_t stream) {
  return Launch(HistogramMergeKernel, table, stream);
}

}  // namespace tdreduce::gpu
