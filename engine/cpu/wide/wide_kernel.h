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
  int64_t share = 0;
  std::byte* states = nullptr;  // Those of `cells`, with any contents.

  std::byte* StateOf(int64_t cell) const {
    return states + (cell - cells.begin) * step.statistic->traits().bytes();
  }

  // Reads our samples of `some` cells, in order for each cell. A block's samples are counted within
  // the step, and its cells are the layout's. `type_of` chooses each source's tiles.
  void ForEachBlock(Range some, absl::FunctionRef<TileType(const StepSource&)> type_of,
                    absl::FunctionRef<void(const Block&, TileType)> use) const;
};

// Gathers the states of one family.
struct WideKernel {
  // Writes every word of the task's share of its states.
  void (*gather)(const WideTask& task) = nullptr;
  // Tasks that read the same samples and write different words, for a state that is work for many.
  int64_t shares = 1;
};

WideKernel HistogramKernel();
WideKernel TopKKernel();

}  // namespace tdreduce::cpu
