#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/scan/sweep.h"

namespace tdreduce::cpu {

// All normalize steps of a stage.
class SoftmaxTasks {
 public:
  explicit SoftmaxTasks(const Stage& stage);

  int64_t workspace_bytes() const { return tables_.workspace_bytes(); }

  // Returns early, with the outputs unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  struct Schedule : SweepSchedule {
    bool logarithm = false;

    static bool writes_elements() { return true; }
  };

  class Task;

  const Stage& stage_;
  SweepTables<Schedule> tables_;
};

}  // namespace tdreduce::cpu
