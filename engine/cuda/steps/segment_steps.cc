#include <algorithm>
#include <iterator>
#include <vector>

#include "engine/cuda/kernels/segment.h"
#include "engine/cuda/steps/steps.h"
#include "engine/cuda/tiling.h"
#include "engine/plan/segment/row_groups.h"
#include "engine/stats/families.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {
namespace {

// Fewer rows than this do not repay the merges that another lane costs.
constexpr int64_t kLaneRows = 8;
constexpr int64_t kRangeBytes = sizeof(SegmentRange);

// The groups of one phase.
struct Groups {
  int64_t count = 0;
  int64_t typical_size = 0;  // In rows or chunks: it decides how many threads share one.
  const SegmentRange* ranges = nullptr;
};

// A routing on the device.
struct Grouping {
  const int64_t* starts = nullptr;
  const int64_t* rows = nullptr;
  Groups short_segments;
  Groups chunks;
  Groups long_segments;
};

// Lists the long segments and their chunks, and sets the counts and sizes of all groups.
void CutLongSegments(const Routing& routing, const RowGroups& groups, SegmentRange* chunks,
                     SegmentRange* long_segments, Grouping& grouping) {
  int64_t chunk_count = 0;
  int64_t long_count = 0;
  int64_t most_chunks = 0;
  int64_t short_rows = routing.routed_rows;
  for (int64_t segment = 0; segment < routing.segments; ++segment) {
    const int64_t begin = groups.starts[segment];
    const int64_t end = groups.starts[segment + 1];
    if (end - begin <= kChunkRows) continue;
    const int64_t first_chunk = chunk_count;
    for (int64_t row = begin; row < end; row += kChunkRows) {
      chunks[chunk_count++] = {segment, row, std::min(row + kChunkRows, end)};
    }
    long_segments[long_count++] = {segment, first_chunk, chunk_count};
    most_chunks = std::max(most_chunks, chunk_count - first_chunk);
    short_rows -= end - begin;
  }
  grouping.short_segments = {routing.segments, short_rows / routing.segments};
  grouping.chunks = {chunk_count, kChunkRows};
  // One huge segment among many long ones must not be left to a single thread.
  grouping.long_segments = {
      long_count, std::max(chunk_count / std::max<int64_t>(long_count, 1), most_chunks / 8)};
}

absl::StatusOr<Grouping> Group(CommandList& commands, const Routing& routing,
                               const Cancellation& cancellation) {
  // The most that any index can give, which is what a dry run reserves.
  Grouping grouping;
  grouping.short_segments.count = routing.segments;
  grouping.long_segments.count = std::min(routing.segments, routing.routed_rows / (kChunkRows + 1));
  grouping.chunks.count = routing.routed_rows / kChunkRows + grouping.long_segments.count;
  const auto host_ranges = [&](const Groups& groups) {
    return reinterpret_cast<SegmentRange*>(commands.HostScratch(groups.count * kRangeBytes));
  };
  std::byte* memory = commands.HostScratch(RowGroupsBytes(routing));
  SegmentRange* chunks = host_ranges(grouping.chunks);
  SegmentRange* long_segments = host_ranges(grouping.long_segments);

  RowGroups groups;
  if (!commands.is_dry_run()) {
    groups = GroupRows(routing, commands.OnHost(routing.index), memory, cancellation);
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    CutLongSegments(routing, groups, chunks, long_segments, grouping);
  }
  const auto borrow = [&]<class T>(const T* host, int64_t count) {
    return reinterpret_cast<const T*>(commands.Borrow(host, count * int64_t{sizeof(T)}));
  };
  grouping.starts = borrow(groups.starts, routing.segments + 1);
  if (!routing.sorted) grouping.rows = borrow(groups.rows, routing.routed_rows);
  grouping.chunks.ranges = borrow(chunks, grouping.chunks.count);
  grouping.long_segments.ranges = borrow(long_segments, grouping.long_segments.count);
  return grouping;
}

const SegmentTask::Target* PutTargets(CommandList& commands, const SegmentStep& step,
                                      int64_t chunks) {
  absl::InlinedVector<SegmentTask::Target, 2> targets;
  for (const Statistic& statistic : step.statistics) {
    absl::InlinedVector<Output, 2> outputs;
    for (const StepSink& sink : step.sinks) {
      if (sink.statistic != std::ssize(targets)) continue;
      outputs.push_back(commands.OutputOf(sink.output, sink.finish));
    }
    const int64_t states = step.outer * chunks * step.inner;
    targets.push_back({statistic, commands.Scratch(states * StateBytes(statistic.family)),
                       commands.Put(outputs), static_cast<int32_t>(outputs.size())});
  }
  return commands.Put(targets);
}

}  // namespace

absl::Status AddSegmentSteps(CommandList& commands, const Cancellation& cancellation) {
  const Stage& stage = commands.stage();
  if (stage.segment_steps.empty()) return absl::OkStatus();
  std::vector<Grouping> groupings;
  for (const Routing& routing : stage.routings) {
    TDREDUCE_ASSIGN_OR_RETURN(const Grouping grouping, Group(commands, routing, cancellation));
    groupings.push_back(grouping);
  }

  TaskList<SegmentTask> folds;
  TaskList<SegmentTask> merges;
  for (const SegmentStep& step : stage.segment_steps) {
    const Grouping& grouping = groupings[step.routing];
    SegmentTask task = {.include_self = step.include_self,
                        .outer = step.outer,
                        .rows = step.rows,
                        .inner = step.inner,
                        .segments = grouping.short_segments.count,
                        .chunks = grouping.chunks.count,
                        .starts = grouping.starts,
                        .grouped_rows = grouping.rows,
                        .elements = commands.ElementsOf(step.source),
                        .self = step.self >= 0 ? commands.Input(step.self) : nullptr,
                        .targets = PutTargets(commands, step, grouping.chunks.count),
                        .target_count = static_cast<int32_t>(step.statistics.size())};
    int64_t state_bytes = 0;
    for (const Statistic& statistic : step.statistics) {
      state_bytes = std::max(state_bytes, StateBytes(statistic.family));
    }
    const auto add = [&](TaskList<SegmentTask>& tasks, SegmentTask::Phase phase,
                         const Groups& groups) {
      task.phase = phase;
      task.groups = groups.count;
      task.ranges = groups.ranges;
      task.thread_map = ChooseThreadMap(step.inner, groups.typical_size / kLaneRows);
      const int64_t cells = step.outer * groups.count * step.inner;
      tasks.Add(task, CeilDiv(cells, task.thread_map.tile_cells()), kBlockThreads * state_bytes);
    };
    add(folds, SegmentTask::kChunks, grouping.chunks);
    add(folds, SegmentTask::kShortSegments, grouping.short_segments);
    add(merges, SegmentTask::kLongSegments, grouping.long_segments);
  }
  commands.AddLaunch("launch the segment kernel", folds, LaunchSegments);
  commands.AddLaunch("launch the segment kernel", merges, LaunchSegments);
  return absl::OkStatus();
}

}  // namespace tdreduce::gpu
