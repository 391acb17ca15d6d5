#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/cpu/runtime/task_table.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/select/grouped_select.h"
#include "engine/cpu/select/tally_step.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// All select steps of a stage. Samples are copied to keys, cell by cell, and selected from there.
// Where a group of cells fits in one thread's cache it is one task, in a table for all such steps.
// Larger cells are staged in the workspace, a group at a time, and all threads work on each group.
// Steps with weights, segments or intervals have their own tasks.
class SelectTasks {
 public:
  SelectTasks(const Stage& stage, int threads);

  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Returns early, with the outputs unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  struct Schedule {
    const SelectStep* step = nullptr;
    int64_t cells_per_group = 1;
  };

  template <class Key>
  void Add(const SelectStep& step);

  const Stage& stage_;
  TaskTable<Schedule> local_;
  std::vector<Schedule> staged_;
  std::vector<GroupedSelect> grouped_;
  std::vector<TallyStep> tallies_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace tdreduce::cpu
