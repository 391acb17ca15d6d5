#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/thread_map.h"
#include "tdreduce/reduction.h"

// Quantiles. Elements become 64-bit keys that compare as they do, and the keys of the wanted ranks
// are found a digit at a time, from the top, by counting. Each quantile wants two ranks.
namespace tdreduce::gpu {

// The keys of a cell up to this long fit in shared memory.
inline constexpr int64_t kShortCellSamples = 4096;
inline constexpr int kShortDigitBits = 4;
inline constexpr int kShortBins = 1 << kShortDigitBits;

inline constexpr int kLongDigitBits = 8;
inline constexpr int kLongBins = 1 << kLongDigitBits;
// Histograms of a long cell that a block gathers in shared memory before it adds them up.
inline constexpr int kSharedHistograms = 16;

using Count = unsigned long long;  // NOLINT(google-runtime-int): what atomicAdd takes.

// The search for one rank of a long cell.
struct Search {
  uint64_t prefix = 0;  // The digits found so far, in their places.
  uint64_t next_prefix = 0;
  int64_t rank = 0;  // Among the keys with that prefix.
  int64_t cell_count = 0;
};

struct SelectTask {
  struct StepSource {
    Elements elements;
    Indexer kept;
    Indexer reduced;
    int64_t first_sample = 0;
  };
  struct Quantile {
    double q = 0;
    int64_t index = 0;  // In the output.
  };

  int32_t first_block = 0;
  DType order = DType::kFloat64;
  bool skip_nan = false;
  Interpolation interpolation = Interpolation::kLinear;
  double empty_value = 0;
  int64_t empty_integer = 0;
  Cut cut;
  const StepSource* sources = nullptr;
  const Quantile* quantiles = nullptr;  // In order of q.
  int32_t source_count = 0;
  int32_t quantile_count = 0;
  Output output;

  // Short cells. Shared memory has their keys, then two tallies per cell, then unless they are
  // sorted two histograms per cell.
  int32_t padded_samples = 1;  // A power of two.
  bool sorts = false;

  // Long cells.
  Search* searches = nullptr;   // [cell][quantile][lower, upper]
  Count* histograms = nullptr;  // kLongBins for each search.
  Count* nans = nullptr;        // [cell]

  // The keys of float32 elements end in zeros.
  constexpr int key_bits() const { return order == DType::kFloat32 ? 32 : 64; }
};

cudaError_t LaunchShortSelect(const TaskTable<SelectTask>& table, cudaStream_t stream);

// Long cells take LaunchNarrow for pass -1, which only clears, and then both of these for each of
// key_bits() / kLongDigitBits passes. LaunchNarrow has one block per cell.
cudaError_t LaunchCount(const TaskTable<SelectTask>& table, cudaStream_t stream, int pass);
cudaError_t LaunchNarrow(const TaskTable<SelectTask>& table, cudaStream_t stream, int pass);

}  // namespace tdreduce::gpu
