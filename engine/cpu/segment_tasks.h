#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "engine/cpu/task_table.h"
#include "engine/cpu/workers.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

class SegmentJob;
class SegmentSchedule;

// All segment steps of a stage as flat tables of tasks, one for each phase: grouping the rows of
// each routing, folding partial states, and writing the outputs.
class SegmentTasks {
 public:
  // The bits of the outputs do not depend on `threads`.
  SegmentTasks(const Stage& stage, int threads);
  ~SegmentTasks();

  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Returns early, with the outputs unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  struct Entry {
    const SegmentSchedule* schedule = nullptr;
    int32_t routing = 0;
    int64_t workspace_offset = 0;
  };

  void Add(const SegmentJob& job, std::unique_ptr<SegmentSchedule> schedule);
  // Returns the offset of `bytes` more of the workspace.
  int64_t Reserve(int64_t bytes);

  const Stage& stage_;
  std::vector<std::unique_ptr<SegmentSchedule>> schedules_;
  TaskTable<Entry> partial_tasks_;
  TaskTable<Entry> final_tasks_;
  std::vector<int64_t> group_offsets_;  // By routing: where its RowGroups lie, or -1.
  int64_t workspace_bytes_ = 0;
  int64_t grouping_work_ = 0;
};

}  // namespace tdreduce::cpu
