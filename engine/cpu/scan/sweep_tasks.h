#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/runtime/ranges.h"
#include "engine/cpu/runtime/task_table.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// All normalize and scan steps of a stage. Both sweep a source and write a result for each
// element, given a state per cell. Where a cell's samples are split between tasks, each split is
// first folded into a state, and those are combined into the states that the sweeps begin with.
// Splits come from shapes alone, so the bits do not depend on the threads.
class SweepTasks {
 public:
  explicit SweepTasks(const Stage& stage);

  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Returns early, with the outputs unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  // Running sums without states, of a source seen in one of two ways.
  enum class Stateless : uint8_t { kNo, kSlabs, kColumns };

  struct Schedule {
    const NormalizeStep* normalize = nullptr;  // One of these two is set.
    const ScanStep* scan = nullptr;
    Stateless stateless = Stateless::kNo;
    StepSource source;
    Statistic statistic;
    int32_t output = 0;
    int64_t cells_per_group = 1;
    int64_t samples_per_split = 1;
    int64_t splits = 1;
    // Where a split step keeps its states in the workspace, as [split][cell].
    int64_t states_offset = 0;
  };

  class Task;

  Stateless StatelessWayOf(const ScanStep& step) const;
  void Add(Schedule schedule);

  const Stage& stage_;
  TaskTable<Schedule> folds_;
  TaskTable<Schedule> combines_;
  TaskTable<Schedule> sweeps_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace tdreduce::cpu
