#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/scan/sweep.h"

namespace tdreduce::cpu {

// All scan steps of a stage.
class ScanTasks {
 public:
  explicit ScanTasks(const Stage& stage);

  int64_t workspace_bytes() const { return tables_.workspace_bytes(); }

  // Returns early, with the outputs unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  // Running sums without states, of a source seen in one of two ways.
  enum class Stateless : uint8_t { kNo, kSlabs, kColumns };

  struct Schedule : SweepSchedule {
    const ScanStep* step = nullptr;
    Stateless stateless = Stateless::kNo;

    bool writes_elements() const { return !step->writes_carry; }
  };

  class Task;

  Stateless StatelessWayOf(const ScanStep& step) const;

  const Stage& stage_;
  SweepTables<Schedule> tables_;
};

}  // namespace tdreduce::cpu
