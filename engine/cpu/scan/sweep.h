#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "engine/cpu/kernels/softmax_kernel.h"
#include "engine/cpu/load/blocks.h"
#include "engine/cpu/runtime/task_table.h"
#include "engine/cpu/simd/tile_results.h"
#include "engine/plan/program.h"
#include "engine/stats/families.h"
#include "engine/support/cancellation.h"

// What scans and softmax share. Both sweep a source and write a result for each element, given a
// state for each cell. Where a cell's samples are split between tasks, each split is first folded
// into a state, and those are combined into the states that the sweeps begin with. Splits come from
// shapes alone, so the bits do not depend on the threads.
namespace tdreduce::cpu {

// How one step is cut into tasks, each of which takes one split of one group of cells.
struct SweepSchedule {
  StepSource source;
  Statistic statistic;
  int32_t output = 0;
  int64_t cells_per_group = 1;
  int64_t samples_per_split = 1;
  int64_t splits = 1;
  // Where a split step keeps its states in the workspace, as [split][cell].
  int64_t states_offset = 0;
  bool has_flags = false;  // A byte for each of those states follows them.

  // Chooses the groups, and one split. A task that keeps no states may take more cells, which
  // spreads its set-up where they are short.
  void GroupCells(bool keeps_states);
  // Splits the samples if the groups alone would make too few tasks.
  void SplitSamples();
};

struct SweepContext {
  const Stage& stage;
  std::byte* workspace;
  std::byte* output_block;
  const Cancellation& cancellation;
};

// The base of a task. A derived class adds the three phases that SweepTables runs.
class SweepTask {
 protected:
  // One thread's memory.
  struct Scratch {
    alignas(64) std::byte results[kTileElements * PitchFor(1) * 8];
    alignas(64) std::byte states[3][kMaxColumns * sizeof(Sum::State)];
    bool flags[kMaxColumns];
  };
  static_assert(sizeof(Sum::State) >= sizeof(LogSumExp::State));

  SweepTask(const SweepContext& context, const SweepSchedule& schedule, int64_t task);

  const InputBuffer& input() const { return context_.stage.inputs[source_.input]; }
  std::byte* output_data() const { return context_.output_block + output_.offset; }
  int64_t group_state_bytes() const { return cells_.size() * state_bytes_; }

  // The states of this group's cells for one split.
  std::byte* StatesOf(int64_t split) const;
  bool* FlagsOf(int64_t split) const;
  // Sets `states` to those of this split's samples.
  void Reduce(const Statistic& statistic, std::byte* states) const;

  void ForEachBlock(const BlockFormat& format, absl::FunctionRef<void(const Block&)> use);
  // Where the window's results go, if that is one piece of memory.
  std::span<const std::byte> DestinationOf(const Window& window) const;

  // Calls `kernel(results)`. They are the output itself if the kernel `can_write` its dtype and the
  // window is not gathered. Otherwise they are scratch of the `wide` type, and are then narrowed.
  template <class Kernel>
  void WriteThrough(const Window& window, bool can_write, TileType wide, Kernel kernel) {
    if (can_write && !window.gathered()) {
      return kernel(TileResults{output_data() + window.offset * SizeOf(output_.dtype),
                                output_.dtype, window.stride});
    }
    const DType dtype = wide == TileType::kInt64 ? DType::kInt64 : DType::kFloat64;
    kernel(TileResults{scratch_.results, dtype, window.width});
    WriteScratch(window, window.width, wide);
  }
  // Narrows Scratch::results, whose rows are `pitch` apart, into the output.
  void WriteScratch(const Window& window, int64_t pitch, TileType wide);

  const SweepContext& context_;
  const StepSource& source_;
  const Statistic& statistic_;
  const OutputBuffer& output_;
  const int64_t splits_;
  const int64_t split_;
  const Range cells_;
  const Range samples_;
  const int64_t state_bytes_;
  Scratch& scratch_ = ThreadScratch<Scratch>();

 private:
  const int64_t states_offset_;
  BlockReader& reader_ = ThreadScratch<BlockReader>();
};

// The tasks of many steps, one table for each phase. `Schedule` is derived from SweepSchedule.
template <class Schedule>
class SweepTables {
 public:
  int64_t workspace_bytes() const { return workspace_bytes_; }

  void Add(Schedule schedule) {
    const Layout& layout = schedule.source.layout;
    const int64_t elements = layout.cells * layout.samples;
    const int64_t groups = CeilDiv(layout.cells, schedule.cells_per_group);
    if (schedule.splits > 1) {
      const int64_t states = schedule.splits * layout.cells;
      const int64_t bytes = states * StateBytes(schedule.statistic.family) +
                            (schedule.has_flags ? RoundUp(states, alignof(Sum::State)) : 0);
      schedule.states_offset = workspace_bytes_;
      workspace_bytes_ += bytes;
      folds_.Add(schedule, groups * schedule.splits, elements);
      combines_.Add(schedule, groups, bytes);
    }
    if (schedule.splits == 1 || schedule.writes_elements()) {
      sweeps_.Add(schedule, groups * schedule.splits, elements);
    }
  }

  template <class Task>
  void Run(Workers& workers, const SweepContext& context) const {
    // Once the cancellation has fired it stays so, and no task reads states that were not written.
    const auto goes_on = [&] { return context.cancellation.Check().ok(); };
    folds_.Run(workers, [&](const Schedule& schedule, int64_t task) {
      if (goes_on()) Task(context, schedule, task).Fold();
    });
    combines_.Run(workers, [&](const Schedule& schedule, int64_t group) {
      if (goes_on()) Task(context, schedule, group * schedule.splits).Combine();
    });
    sweeps_.Run(workers, [&](const Schedule& schedule, int64_t task) {
      if (goes_on()) Task(context, schedule, task).Sweep();
    });
  }

 private:
  TaskTable<Schedule> folds_;
  TaskTable<Schedule> combines_;
  TaskTable<Schedule> sweeps_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace tdreduce::cpu
