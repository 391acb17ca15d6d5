#include <algorithm>
#include <bit>
#include <iterator>

#include "engine/cuda/kernels/select.h"
#include "engine/cuda/steps/steps.h"
#include "engine/cuda/tiling.h"

namespace tdreduce::gpu {
namespace {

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
          .output = commands.OutputOf(step.output)};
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
  // No memory holds that many, and the product stays in range.
  count = std::min(count, int64_t{1} << 48);
  return reinterpret_cast<T*>(commands.Scratch(count * int64_t{sizeof(T)}));
}

}  // namespace

void AddSelectSteps(CommandList& commands, const Granularity& granularity) {
  TaskList<SelectTask> short_cells;
  TaskList<SelectTask> counts;
  TaskList<SelectTask> narrowings;
  int passes = 0;
  for (const SelectStep& step : commands.stage().select_steps) {
    SelectTask task = TaskOf(commands, step);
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
