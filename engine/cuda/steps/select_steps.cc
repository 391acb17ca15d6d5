#include <algorithm>
#include <bit>
#include <iterator>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "engine/cuda/kernels/select/select.h"
#include "engine/cuda/steps/steps.h"
#include "engine/cuda/tiling.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::gpu {
namespace {

// A cell gets about one thread for this many keys.
constexpr int64_t kLaneKeys = 8;
// By the count of shared-memory accesses, a sorting network beats the histograms for a cell this
// small, or with more quantiles than this.
constexpr int64_t kSortedSamples = 64;
constexpr int64_t kSelectedQuantiles = 4;

SelectTask TaskOf(CommandList& commands, const SelectStep& step) {
  absl::InlinedVector<SelectTask::StepSource, 1> sources;
  for (const StepSource& source : step.sources) {
    sources.push_back({commands.ElementsOf(source), PutRuns(commands, source.layout.kept),
                       PutRuns(commands, source.layout.reduced), source.first_sample});
  }
  absl::InlinedVector<SelectTask::Quantile, 1> quantiles;
  for (const double q : step.q) quantiles.push_back({q, std::ssize(quantiles)});
  if (!commands.is_dry_run()) std::ranges::sort(quantiles, {}, &SelectTask::Quantile::q);
  return {.order = step.order,
          .skip_nan = step.skip_nan,
          .interpolation = step.interpolation,
          .empty_value = step.empty_value,
          .empty_integer = step.empty_integer,
          .sources = commands.Put(sources),
          .quantiles = commands.Put(quantiles),
          .source_count = static_cast<int32_t>(sources.size()),
          .quantile_count = static_cast<int32_t>(quantiles.size()),
          .output = commands.OutputOf(step.output),
          .result_cells = step.result_cells()};
}

void AddShortCells(const SelectStep& step, SelectTask task, TaskList<SelectTask>& tasks) {
  task.padded_samples = static_cast<int32_t>(std::bit_ceil(static_cast<uint64_t>(step.samples)));
  task.sorts = step.samples <= kSortedSamples || task.quantile_count > kSelectedQuantiles;
  // The lanes come first: they decide how many cells' keys a block must hold.
  ThreadMap thread_map = ChooseThreadMap(1, task.padded_samples / kLaneKeys);
  if (!step.sources.empty() && NeighbouringCells(step.sources.front().layout) > 1) {
    thread_map.width = thread_map.tile_cells();
  }
  task.cut = ChooseCut(step.cells, step.samples, thread_map, /*max_blocks=*/1);
  const int64_t counters = 2 + (task.sorts ? 0 : 2 * kShortBins);
  tasks.Add(task, task.cut.blocks(),
            thread_map.tile_cells() * (task.padded_samples * int64_t{sizeof(uint64_t)} +
                                       counters * int64_t{sizeof(unsigned)}));
}

template <class T>
T* ScratchOf(CommandList& commands, int64_t count) {
  // No memory holds 2^48 elements, so the run is refused either way, and the bytes cannot overflow.
  count = std::min(count, int64_t{1} << 48);
  return reinterpret_cast<T*>(commands.Scratch(count * int64_t{sizeof(T)}));
}

SegmentMap SegmentMapOf(CommandList& commands, const SampleSegments& segments) {
  if (!segments.present()) return {};
  return {commands.Input(segments.index), commands.stage().inputs[segments.index].dtype,
          segments.first, segments.count, segments.inner};
}

// The steps that have weights or segments.
class GroupedSelects {
 public:
  explicit GroupedSelects(CommandList& commands) : commands_(commands) {}

  void Add(const SelectStep& step, const SelectTask& select) {
    GroupedSelectTask task{.select = select,
                           .cells = step.cells,
                           .samples = step.samples,
                           .segments = SegmentMapOf(commands_, step.segments)};
    const ThreadMap whole_block = {.lanes = kBlockThreads};
    const int64_t usual_samples = step.samples / step.segments.count;
    // With fewer lanes, the states of a block's cells would crowd shared memory.
    const ThreadMap thread_map = ChooseThreadMap(NeighbouringCells(step.sources.front().layout),
                                                 std::max<int64_t>(usual_samples / kLaneKeys, 4));
    if (!step.segments.present()) {
      return AddTask(task, 1, step.samples > kLongListSamples ? whole_block : thread_map);
    }
    task.lists = ListsFor(step, task.segments);
    AddTask(task, step.segments.count, thread_map);
    task.takes_long_lists = true;
    AddTask(task, MostLongLists(step), whole_block);
  }

  void AddLaunches() {
    const TaskTable<ListingTask> table = listings_.Put(commands_);
    using enum ListingPhase;
    for (const ListingPhase phase : {kClear, kCount, kPlace, kFill}) {
      commands_.AddLaunch("launch the listing of segments", listings_, table, LaunchListSamples,
                          phase);
    }
    commands_.AddLaunch("launch the grouped select kernel", selects_, LaunchGroupedSelect);
  }

 private:
  static int64_t MostLongLists(const SelectStep& step) {
    return std::min(step.segments.count, step.samples / (kLongListSamples + 1));
  }

  void AddTask(GroupedSelectTask task, int64_t segments, const ThreadMap& thread_map) {
    if (segments == 0) return;
    task.select.cut = ChooseCut(segments * task.cells, /*samples=*/0, thread_map, /*max_blocks=*/1);
    selects_.Add(task, task.select.cut.blocks(),
                 thread_map.tile_cells() * int64_t{sizeof(GroupedCellState)});
  }

  // Steps with the same index and segments, as for the leaves of a dict, share their lists.
  SampleLists ListsFor(const SelectStep& step, const SegmentMap& segments) {
    const auto [known, is_new] =
        lists_.try_emplace(std::tuple(step.segments.index, segments.first, segments.count));
    if (!is_new) return known->second;
    known->second = {ScratchOf<Count>(commands_, segments.count),
                     ScratchOf<Count>(commands_, segments.count),
                     ScratchOf<int64_t>(commands_, step.samples),
                     ScratchOf<int64_t>(commands_, MostLongLists(step)),
                     ScratchOf<Count>(commands_, 1),
                     ScratchOf<Count>(commands_, 1)};
    listings_.Add({.segments = segments, .samples = step.samples, .lists = known->second},
                  CeilDiv(std::max(step.samples, segments.count), kBlockThreads), 0);
    return known->second;
  }

  CommandList& commands_;
  absl::flat_hash_map<std::tuple<int32_t, int64_t, int64_t>, SampleLists> lists_;
  TaskList<ListingTask> listings_;
  TaskList<GroupedSelectTask> selects_;
};

TallyTask TallyTaskOf(CommandList& commands, const SelectStep& step, SelectTask select,
                      const Granularity& granularity) {
  const Stage& stage = commands.stage();
  const ThreadMap thread_map =
      ChooseThreadMap(NeighbouringCells(step.sources.front().layout), step.samples / kLaneKeys);
  select.cut = ChooseCut(step.cells, step.samples, thread_map, granularity.piece_blocks);
  const int64_t intervals = stage.inputs[step.intervals].elements / kKeyIntervalWords;
  return {.weighted = step.is_weighted(),
          .select = select,
          .segments = SegmentMapOf(commands, step.segments),
          .intervals = reinterpret_cast<const KeyInterval*>(commands.Input(step.intervals)),
          .intervals_per_cell = static_cast<int32_t>(intervals / step.result_cells()),
          .tallies = reinterpret_cast<Count*>(select.output.data),
          .words = stage.outputs[step.output].elements};
}

}  // namespace

void AddSelectSteps(CommandList& commands, const Granularity& granularity) {
  GroupedSelects grouped(commands);
  TaskList<TallyTask> clearings;
  TaskList<TallyTask> tallies;
  TaskList<SelectTask> short_cells;
  TaskList<SelectTask> counts;
  TaskList<SelectTask> narrowings;
  int passes = 0;
  for (const SelectStep& step : commands.stage().select_steps) {
    SelectTask task = TaskOf(commands, step);
    if (step.intervals >= 0) {
      const TallyTask tally = TallyTaskOf(commands, step, task, granularity);
      clearings.Add(tally, CeilDiv(tally.words, kClearedWords), 0);
      tallies.Add(tally, tally.select.cut.blocks(), 0);
      continue;
    }
    if (step.is_weighted() || step.segments.present()) {
      grouped.Add(step, task);
      continue;
    }
    if (step.samples <= kShortCellSamples) {
      AddShortCells(step, task, short_cells);
      continue;
    }
    const int64_t searches = int64_t{2} * task.quantile_count;
    task.cut =
        ChooseCut(step.cells, step.samples, {.lanes = kBlockThreads}, granularity.piece_blocks);
    task.searches = ScratchOf<Search>(commands, step.cells * searches);
    task.histograms = ScratchOf<Count>(commands, step.cells * searches * kLongBins);
    task.nans = ScratchOf<Count>(commands, step.cells);
    const int64_t shared_bins = std::min<int64_t>(searches, kSharedHistograms) * kLongBins;
    counts.Add(task, task.cut.blocks(), shared_bins * int64_t{sizeof(unsigned)});
    narrowings.Add(task, step.cells, 0);
    passes = std::max(passes, task.key_bits() / kLongDigitBits);
  }
  grouped.AddLaunches();
  commands.AddLaunch("launch the clearing of tallies", clearings, LaunchClearTallies);
  commands.AddLaunch("launch the tally kernel", tallies, LaunchTally);
  commands.AddLaunch("launch the select kernel", short_cells, LaunchShortSelect);
  const TaskTable<SelectTask> count_table = counts.Put(commands);
  const TaskTable<SelectTask> narrow_table = narrowings.Put(commands);
  for (int pass = -1; pass < passes; ++pass) {
    if (pass >= 0)
      commands.AddLaunch("launch the count kernel", counts, count_table, LaunchCount, pass);
    commands.AddLaunch("launch the narrow kernel", narrowings, narrow_table, LaunchNarrow, pass);
  }
}

}  // namespace tdreduce::gpu
