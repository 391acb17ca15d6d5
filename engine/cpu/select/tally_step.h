#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/runtime/workers.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// A select step with intervals. Tasks take strips of cells, and splits of their samples. The later
// splits have their tallies in the workspace, and are merged into the first.
class TallyStep {
 public:
  // The output does not depend on `threads`, but for the order within lists.
  TallyStep(const Stage& stage, const SelectStep& step, int threads);

  int64_t workspace_bytes() const { return (splits_ - 1) * stage_.outputs[step_.output].bytes(); }

  // Returns early, with the output unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  const Stage& stage_;
  const SelectStep& step_;
  int64_t strip_cells_ = 1;
  int64_t splits_ = 1;
};

}  // namespace tdreduce::cpu
