#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/runtime/task_table.h"
#include "engine/cpu/wide/wide_kernel.h"

namespace tdreduce::cpu {

// The wide steps of a stage. A task takes a band of cells and a split of their samples, and the
// splits' states are then merged in order.
class WideTasks {
 public:
  explicit WideTasks(const Stage& stage);

  int64_t workspace_bytes() const { return workspace_bytes_; }
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  struct Schedule {
    const WideStep* step = nullptr;
    WideKernel kernel;
    int64_t band_cells = 1;
    int64_t split_samples = 1;
    int64_t splits = 1;
    int64_t workspace_offset = 0;  // Of the states of all splits but the first.
    int64_t weights_offset = -1;
  };

  const Stage& stage_;
  TaskTable<Schedule> gathers_;
  TaskTable<Schedule> shares_;
  TaskTable<Schedule> merges_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace tdreduce::cpu
