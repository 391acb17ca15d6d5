#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "engine/cpu/load/blocks.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/stats/wide/wide_statistic.h"

namespace tdreduce::cpu {

// A source with this few samples to a cell is read with a row for each cell, however it lies.
inline constexpr int64_t kFewSamples = 64;

// Some samples of some cells of a wide step.
struct WideTask {
  const Stage& stage;
  const WideStep& step;
  const Cancellation& cancellation;
  Range cells;  // At most kMaxColumns.
  Range samples;
  std::byte* states = nullptr;  // Those of `cells`, with any contents.
  // Room for a weight for each of the step's samples of each cell, if the kernel keeps them and
  // they need not all be 1.
  double* weights = nullptr;

  std::byte* StateOf(int64_t cell) const {
    return states + (cell - cells.begin) * step.statistic->traits().bytes();
  }

  double* WeightsOf(int64_t cell) const {
    return weights == nullptr ? nullptr : weights + cell * step.samples + samples.begin;
  }

  // Reads our samples of `some` cells, in order for each cell. A block's samples are counted within
  // the step. `type_of` chooses each source's tiles.
  void ForEachBlock(Range some, absl::FunctionRef<TileType(const StepSource&)> type_of,
                    absl::FunctionRef<void(const Block&, TileType)> use) const;

  // These read the samples `own` of one source, for a kernel whose values cannot have the type of
  // their weights. The first gives all values, and the second a plane of doubles, unless all are 1.
  using BlockUse = absl::FunctionRef<void(const Block&)>;
  void ReadValues(const StepSource& source, Range some, Range own, TileType type, bool row_per_cell,
                  BlockUse use) const;
  void ReadWeights(const StepSource& source, Range some, Range own, bool row_per_cell,
                   BlockUse use) const;

 private:
  void Read(const StepSource& source, Range some, Range own, const BlockFormat& format,
            BlockUse use) const;
};

// Gathers the states of one family. Its functions together write every word of a task's states.
struct WideKernel {
  void (*gather)(const WideTask& task) = nullptr;
  // For a state that is work for many threads: after `gather`, this runs once for each share.
  void (*gather_share)(const WideTask& task, int64_t share) = nullptr;
  int64_t shares = 0;
  bool keeps_weights = false;
};

void GatherHistogram(const WideTask& task);
void GatherTopK(const WideTask& task);
void GatherSketch(const WideTask& task);
WideKernel CovarianceKernel(int64_t variables);

}  // namespace tdreduce::cpu
