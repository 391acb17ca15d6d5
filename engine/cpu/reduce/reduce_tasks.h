#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/cpu/reduce/tile_reducer.h"
#include "engine/cpu/runtime/task_table.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// All reduce steps of a stage as one flat table of tasks. A task is a group of cells and a split
// of their samples. Splits come from shapes alone and are merged in order, so the bits do not
// depend on the threads.
class ReduceTasks {
 public:
  ReduceTasks(const Stage& stage, int threads);

  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Returns early, with the outputs unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  struct Schedule {
    const ReduceStep* step = nullptr;
    int64_t cells_per_group = 1;
    int64_t samples_per_split = 1;
    int64_t splits = 1;
    // Where a split step keeps its states in the workspace, as [statistic][split][cell].
    int64_t states_offset = 0;
  };

  struct Context;

  static Schedule ScheduleOf(const ReduceStep& step, int64_t threads_per_step);
  void FoldTask(const Schedule& schedule, int64_t task, const Context& context) const;
  void MergeTask(const Schedule& schedule, int64_t task, const Context& context) const;
  void FillDirectOutputs(const ReduceStep& step, size_t statistic, int64_t first_cell,
                         std::byte* output_block, std::vector<DirectOutput>& direct_outputs) const;
  void Finalize(const ReduceStep& step, size_t statistic, const std::byte* states, Range cells,
                std::byte* output_block) const;

  const Stage& stage_;
  TaskTable<const ReduceStep*> shortcuts_;
  TaskTable<Schedule> folds_;
  TaskTable<Schedule> merges_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace tdreduce::cpu
