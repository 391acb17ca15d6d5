#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/launch.h"
#include "engine/stats/wide/bins.h"
#include "engine/stats/wide/ranking.h"

// Wide steps. A block gathers one part of one cell's samples, and a second launch merges the parts.
namespace tdreduce::gpu {

// What the tasks of every wide family have.
struct WideWork {
  struct Source {
    Elements elements;
    Indexer kept;
    Indexer reduced;
    int64_t first_sample = 0;
    int64_t samples = 0;
  };

  const Source* sources = nullptr;
  int32_t source_count = 0;
  int32_t part_samples = 1;
  int32_t parts = 1;  // Of each cell. The last may be short, or empty if there are no samples.
  bool skip_nan = false;
  int64_t cells = 1;
  int64_t words = 1;
  std::byte* states = nullptr;  // [cell][word]
};

// Counts of up to this many words are gathered in shared memory.
inline constexpr int64_t kSharedHistogramWords = 4096;

// In shared memory a weight and a bin for each thread lie before the counts.
inline constexpr int64_t kHistogramStagingBytes =
    kBlockThreads * (sizeof(double) + sizeof(int32_t));

struct HistogramTask {
  int32_t first_block = 0;
  WideWork work;
  Bins bins;
  bool weighted = false;
  std::byte* parts = nullptr;  // [cell][part][word]; the states themselves if there is one part.
};

// A block sorts its part in shared memory.
inline constexpr int32_t kTopKPartSamples = 2048;

struct TopKTask {
  int32_t first_block = 0;
  WideWork work;
  Ranking ranking;
  int64_t k = 1;
  int32_t padded_samples = 1;       // Of a part: a power of two.
  int32_t kept = 1;                 // The most that a part hands on.
  RankedSample* leaders = nullptr;  // [cell][part][kept]
  int32_t* counts = nullptr;        // [cell][part]
};

cudaError_t LaunchHistogram(const TaskTable<HistogramTask>& table, cudaStream_t stream);
// Adds up the parts, with a thread for each word of the states.
cudaError_t LaunchHistogramMerge(const TaskTable<HistogramTask>& table, cudaStream_t stream);

// Both have a block for each part.
cudaError_t LaunchTopK(const TaskTable<TopKTask>& table, cudaStream_t stream);
cudaError_t LaunchTopKMerge(const TaskTable<TopKTask>& table, cudaStream_t stream);

}  // namespace tdreduce::gpu
