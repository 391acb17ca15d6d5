#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/runtime/task_table.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// All map steps of a stage as one flat table of tasks.
class MapTasks {
 public:
  explicit MapTasks(const Stage& stage);

  // Returns early, with the outputs unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* output_block, const Cancellation& cancellation) const;

 private:
  void RunTask(const MapStep& step, int64_t task, std::byte* output_block) const;

  const Stage& stage_;
  TaskTable<MapStep> tasks_;
};

}  // namespace tdreduce::cpu
