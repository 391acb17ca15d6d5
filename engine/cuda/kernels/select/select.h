#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/thread_map.h"
#include "engine/stats/key_tally.h"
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
  int64_t result_cells = 1;

  // Short cells. Shared memory has their keys, then two tallies per cell, then unless they are
  // sorted two histograms per cell.
  int32_t padded_samples = 1;  // A power of two.
  bool sorts = false;

  // Long cells.
  Search* searches = nullptr;   // [cell][quantile][lower, upper]
  Count* histograms = nullptr;  // kLongBins for each search.
  Count* nans = nullptr;        // [cell]

  // How many bits from the top a search must find: the keys of float32 elements end in zeros.
  constexpr int key_bits() const { return KeyBits(order); }
};

// As SampleSegments, on the device.
struct SegmentMap {
  const std::byte* index = nullptr;
  DType dtype = DType::kInt64;
  int64_t first = 0;
  int64_t count = 1;
  int64_t inner = 1;

  // The result cell for segment 0 of a cell. Those of its other segments follow, `inner` apart.
  constexpr int64_t FirstResultCell(int64_t cell) const {
    return cell / inner * count * inner + cell % inner;
  }
};

// A segment with more samples than this has a block to itself.
inline constexpr int64_t kLongListSamples = 1024;

// The samples of each segment. The lists lie in any order, and so do the samples within one.
struct SampleLists {
  Count* counts = nullptr;  // These two are by segment.
  Count* ends = nullptr;
  int64_t* samples = nullptr;
  int64_t* long_segments = nullptr;
  Count* long_count = nullptr;
  Count* placed = nullptr;  // The samples of the lists that have been given their place.
};

// A thread takes one segment or one sample, by the phase.
struct ListingTask {
  int32_t first_block = 0;
  SegmentMap segments;
  int64_t samples = 0;
  SampleLists lists;
};

enum class ListingPhase : uint8_t { kClear, kCount, kPlace, kFill };

// The cut of `select` counts pairs of a segment and a cell, with the segment first.
struct GroupedSelectTask {
  int32_t first_block = 0;
  // If set, the task takes only the segments with more than kLongListSamples, with a block for each
  // pair. Otherwise it spans all segments, and skips those.
  bool takes_long_lists = false;
  SelectTask select;
  int64_t cells = 1;
  int64_t samples = 0;
  SegmentMap segments;
  SampleLists lists;  // Null without segments.
};

// What the threads of one such pair share. A mass is its low word and its high word.
struct GroupedCellState {
  Count largest_weight;
  Count nans;
  Count total[2];
  Count flipped_next;
  Count bins[kShortBins][2];
};

// How many words of the tallies one block clears.
inline constexpr int kClearedWords = 16 * kBlockThreads;

struct TallyTask {
  int32_t first_block = 0;
  bool weighted = false;
  SelectTask select;
  SegmentMap segments;
  const KeyInterval* intervals = nullptr;
  int32_t intervals_per_cell = 1;
  Count* tallies = nullptr;
  int64_t words = 0;
};

cudaError_t LaunchShortSelect(const TaskTable<SelectTask>& table, cudaStream_t stream);

// Long cells take LaunchNarrow for pass -1, which only clears, and then both of these for each of
// key_bits() / kLongDigitBits passes. LaunchNarrow has one block per cell.
cudaError_t LaunchCount(const TaskTable<SelectTask>& table, cudaStream_t stream, int pass);
cudaError_t LaunchNarrow(const TaskTable<SelectTask>& table, cudaStream_t stream, int pass);

// Grouped cells take LaunchListSamples for each phase in turn, and then LaunchGroupedSelect.
cudaError_t LaunchListSamples(const TaskTable<ListingTask>& table, cudaStream_t stream,
                              ListingPhase phase);
cudaError_t LaunchGroupedSelect(const TaskTable<GroupedSelectTask>& table, cudaStream_t stream);

cudaError_t LaunchClearTallies(const TaskTable<TallyTask>& table, cudaStream_t stream);
cudaError_t LaunchTally(const TaskTable<TallyTask>& table, cudaStream_t stream);

}  // namespace tdreduce::gpu
