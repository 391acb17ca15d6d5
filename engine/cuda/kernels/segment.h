#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/thread_map.h"

namespace tdreduce::gpu {

// A segment with more rows than this is long, and is folded in chunks of this many.
inline constexpr int64_t kChunkRows = 256;

// A range of RowGroups' rows, or of chunks, that belongs to one segment.
struct SegmentRange {
  int64_t segment = 0;
  int64_t begin = 0;
  int64_t end = 0;
};

// One phase of a SegmentStep. Its cells are [outer, groups, inner].
struct SegmentTask {
  enum Phase : uint8_t {
    kShortSegments,  // The groups are all segments. The short ones go from rows to results.
    kChunks,         // The groups go from rows to states.
    kLongSegments,   // The groups go from their chunks' states to results, in a later launch.
  };
  struct Target {
    Statistic statistic;
    std::byte* states = nullptr;  // [outer][chunk][inner]
    const Output* outputs = nullptr;
    int32_t output_count = 0;
  };

  int32_t first_block = 0;
  Phase phase = kShortSegments;
  bool include_self = false;
  ThreadMap thread_map;
  int64_t groups = 0;
  const SegmentRange* ranges = nullptr;  // One per group, except for kShortSegments.

  int64_t outer = 1;
  int64_t rows = 0;
  int64_t inner = 1;
  int64_t segments = 1;
  int64_t chunks = 0;
  const int64_t* starts = nullptr;  // These two are as in RowGroups.
  const int64_t* grouped_rows = nullptr;
  Elements elements;
  const std::byte* self = nullptr;
  const Target* targets = nullptr;
  int32_t target_count = 0;
};

cudaError_t LaunchSegments(const TaskTable<SegmentTask>& table, cudaStream_t stream);

}  // namespace tdreduce::gpu
