#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "engine/cpu/load/blocks.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/stats/wide/wide_statistic.h"

namespace tdreduce::cpu {

// Some samples of some cells of a wide step.
struct WideTask {
  const Stage& stage;
  const WideStep& step;
  const Cancellation& cancellation;
  Range cells;  // At most kMaxColumns.
  Range samples;
  std::byte* states = nullptr;  // Those of `cells`, with any contents.

  std::byte* StateOf(int64_t cell) const {
    return states + (cell - cells.begin) * step.statistic->traits().bytes();
  }

  // Reads our samples of `some` cells, in order for each cell. A block's samples are counted within
  // the step. `type_of` chooses each source's tiles.
  void ForEachBlock(Range some, absl::FunctionRef<TileType(const StepSource&)> type_of,
                    absl::FunctionRef<void(const Block&, TileType)> use) const;
};

// Each writes every word of the task's states.
void GatherHistogram(const WideTask& task);
void GatherTopK(const WideTask& task);

}  // namespace tdreduce::cpu
