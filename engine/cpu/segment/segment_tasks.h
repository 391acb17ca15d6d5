#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "engine/cpu/runtime/workers.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// All segment steps of a stage as flat tables of tasks, one for each phase: grouping the rows of
// each routing, folding partial states, and writing the outputs.
class SegmentTasks {
 public:
  // The bits of the outputs do not depend on `threads`.
  SegmentTasks(const Stage& stage, int threads);
  ~SegmentTasks();

  int64_t workspace_bytes() const;

  // Returns early, with the outputs unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  class Round;

  // A pass whose running values may have overflowed is done again, with states.
  std::unique_ptr<Round> first_;
  std::unique_ptr<Round> again_;
  int64_t passes_ = 0;
};

}  // namespace tdreduce::cpu
