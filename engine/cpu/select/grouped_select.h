#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/runtime/workers.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// A select step with segments or weights. A counting sort brings the keys of each result cell
// together in the workspace, for a group of cells at a time, and one thread selects from each.
class GroupedSelect {
 public:
  // The output does not depend on `threads`.
  GroupedSelect(const Stage& stage, const SelectStep& step, int threads);

  int64_t workspace_bytes() const;

  // Returns early, with the output unfinished, once `cancellation` fires.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation) const;

 private:
  template <class Key, class Item>
  class Sorter;

  const Stage& stage_;
  const SelectStep& step_;
  // Whether each key has its weight beside it. Otherwise special keys mark what does not count.
  const bool keeps_weights_;
  const bool has_spare_;  // Whether a segment can be too long for a thread's own scratch.
  const int64_t pitch_;   // Items from one cell of a group to the next.
  const int64_t cell_bytes_;
  int64_t group_cells_ = 1;
  // A task sorts one part of the samples, for one strip of a group's cells.
  int64_t strip_cells_ = 1;
  int64_t strips_ = 1;
  int64_t parts_ = 1;
};

}  // namespace tdreduce::cpu
