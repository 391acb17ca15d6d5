#include "engine/cpu/reduce/reduce_tasks.h"

#include <algorithm>
#include <bit>

#include "engine/cpu/kernels/state_arrays.h"
#include "engine/cpu/shortcuts/few_samples.h"
#include "engine/stats/families.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

// Enough to hide a task's set-up, and few enough to spread a 1 MiB input over several threads.
constexpr int64_t kTaskElements = 1 << 16;
// A step with this many tasks is not split further.
constexpr int64_t kEnoughTasks = 256;
constexpr int64_t kMaxStrips = 8;
constexpr int64_t kCellsPerMerge = 128;
// What a cell costs beside its samples, in elements.
constexpr int64_t kCellCost = 16;

struct Scratch {
  TileReducer reducer;
  std::vector<DirectOutput> direct_outputs[TileReducer::kMaxTargets];
  alignas(64) std::byte states[TileReducer::kMaxTargets][kMaxColumns * kMaxStateBytes];
};

}  // namespace

struct ReduceTasks::Context {
  std::byte* workspace;
  std::byte* output_block;
  const Cancellation& cancellation;
};

ReduceTasks::Schedule ReduceTasks::ScheduleOf(const ReduceStep& step, int64_t threads_per_step) {
  const int64_t cells = std::min(
      step.cells, step.sources.empty() ? kMaxColumns
                                       : CellsPerTask(LargestLayout(step.sources), kTaskElements));
  const int64_t elements = cells * step.samples;
  if (elements < 2 * kTaskElements) return {&step, cells, step.samples};
  // Few rows of a thousand or so columns, as in a tile or the chunk of a stream, take a quarter
  // less time in strips than in splits, which need merging. With a step for each thread they need
  // neither, and are read in order. The width of a strip changes no bit.
  if (cells == kMaxColumns && step.cells < 4 * kMaxColumns && step.samples <= 512 &&
      PatternOf(LargestLayout(step.sources)) == Pattern::kColumns) {
    const auto strips = std::bit_ceil<uint64_t>(std::min(threads_per_step, kMaxStrips));
    return {&step, cells / static_cast<int64_t>(strips), step.samples};
  }
  // Each split costs a merge per cell. That is about 2% with 2048 samples to a split, and 15% with
  // 256, which is worth paying for the first few tasks.
  const int64_t affordable =
      std::max(std::min<int64_t>(step.samples / 256, 8), step.samples / 2048);
  const int64_t splits = std::max<int64_t>(
      1,
      std::min({elements / kTaskElements, affordable, kEnoughTasks / CeilDiv(step.cells, cells)}));
  const int64_t samples_per_split = RoundUp(CeilDiv(step.samples, splits), 128);
  return {&step, cells, samples_per_split, CeilDiv(step.samples, samples_per_split)};
}

ReduceTasks::ReduceTasks(const Stage& stage, int threads) : stage_(stage) {
  for (const ReduceStep& step : stage.reduce_steps) {
    if (HasFewSamples(stage, step)) {
      shortcuts_.Add(&step, FewSamplesTasks(step), step.cells * (step.samples + 1));
      continue;
    }
    Schedule schedule = ScheduleOf(step, CeilDiv(threads, std::ssize(stage.reduce_steps)));
    if (schedule.splits > 1) {
      schedule.states_offset = workspace_bytes_;
      for (const Statistic& statistic : step.statistics) {
        workspace_bytes_ += schedule.splits * step.cells * StateBytes(statistic.family);
      }
      // Merging costs about as much per byte of state as folding does per element.
      merges_.Add(schedule, CeilDiv(step.cells, kCellsPerMerge),
                  workspace_bytes_ - schedule.states_offset);
    }
    folds_.Add(schedule, CeilDiv(step.cells, schedule.cells_per_group) * schedule.splits,
               step.cells * (step.samples + kCellCost));
  }
}

void ReduceTasks::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                      const Cancellation& cancellation) const {
  shortcuts_.Run(workers, [&](const ReduceStep* step, int64_t task) {
    if (cancellation.Check().ok()) ReduceFewSamples(stage_, *step, task, output_block);
  });
  const Context context{workspace, output_block, cancellation};
  folds_.Run(workers, [&](const Schedule& s, int64_t task) { FoldTask(s, task, context); });
  if (!cancellation.Check().ok()) return;
  merges_.Run(workers, [&](const Schedule& s, int64_t task) { MergeTask(s, task, context); });
}

void ReduceTasks::FoldTask(const Schedule& schedule, int64_t task, const Context& context) const {
  const ReduceStep& step = *schedule.step;
  const int64_t split = task % schedule.splits;
  const bool at_once =
      schedule.splits == 1 && step.sources.size() == 1 && FoldsAtOnce(step.sources.front().layout);
  const Range cells = PartOf(step.cells, schedule.cells_per_group, task / schedule.splits);
  const Range samples = PartOf(step.samples, schedule.samples_per_split, split);

  Scratch& scratch = ThreadScratch<Scratch>();
  int64_t states_offset = schedule.states_offset;
  for (size_t first = 0; first < step.statistics.size(); first += TileReducer::kMaxTargets) {
    if (!context.cancellation.Check().ok()) return;
    absl::InlinedVector<Target, TileReducer::kMaxTargets> targets;
    for (size_t i = first; i < std::min(step.statistics.size(), first + TileReducer::kMaxTargets);
         ++i) {
      const Statistic& statistic = step.statistics[i];
      if (at_once) {
        FillDirectOutputs(step, i, cells.begin, context.output_block,
                          scratch.direct_outputs[i - first]);
        targets.push_back({&statistic, nullptr, scratch.direct_outputs[i - first]});
        continue;
      }
      std::byte* states = scratch.states[i - first];
      if (schedule.splits > 1) {
        const int64_t bytes = StateBytes(statistic.family);
        states = context.workspace + states_offset + (split * step.cells + cells.begin) * bytes;
        states_offset += schedule.splits * step.cells * bytes;
      }
      ClearStates(statistic, states, cells.size());
      targets.push_back({&statistic, states});
    }
    ForEachSource(step.sources, samples, [&](const StepSource& source, Range own) {
      scratch.reducer.Fold(stage_, source, cells, own, targets, context.cancellation);
    });
    for (size_t i = 0; i < targets.size() && schedule.splits == 1 && !at_once; ++i) {
      Finalize(step, first + i, targets[i].states, cells, context.output_block);
    }
  }
}

void ReduceTasks::MergeTask(const Schedule& schedule, int64_t task, const Context& context) const {
  const ReduceStep& step = *schedule.step;
  const Range cells = PartOf(step.cells, kCellsPerMerge, task);
  std::byte* all_states = context.workspace + schedule.states_offset;
  for (size_t i = 0; i < step.statistics.size(); ++i) {
    const int64_t bytes = StateBytes(step.statistics[i].family);
    std::byte* states = all_states + cells.begin * bytes;
    for (int64_t split = 1; split < schedule.splits; ++split) {
      MergeStates(step.statistics[i], states, states + split * step.cells * bytes, cells.size());
    }
    Finalize(step, i, states, cells, context.output_block);
    all_states += schedule.splits * step.cells * bytes;
  }
}

void ReduceTasks::FillDirectOutputs(const ReduceStep& step, size_t statistic, int64_t first_cell,
                                    std::byte* output_block,
                                    std::vector<DirectOutput>& direct_outputs) const {
  direct_outputs.clear();
  for (const StepSink& sink : step.sinks) {
    if (static_cast<size_t>(sink.statistic) != statistic) continue;
    const OutputBuffer& output = stage_.outputs[sink.output];
    direct_outputs.push_back({&sink.finish, output.dtype,
                              output_block + output.offset + first_cell * SizeOf(output.dtype)});
  }
}

void ReduceTasks::Finalize(const ReduceStep& step, size_t statistic, const std::byte* states,
                           Range cells, std::byte* output_block) const {
  std::vector<DirectOutput>& direct_outputs = ThreadScratch<Scratch>().direct_outputs[0];
  FillDirectOutputs(step, statistic, cells.begin, output_block, direct_outputs);
  for (const DirectOutput& direct : direct_outputs) {
    FinalizeStates(step.statistics[statistic], *direct.finish, states, cells.size(), direct.dtype,
                   direct.output);
  }
}

}  // namespace tdreduce::cpu
