#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "engine/cpu/reduce/tile_reducer.h"
#include "engine/plan/program.h"

namespace tdreduce::cpu {

using Targets = absl::InlinedVector<Target, TileReducer::kMaxTargets>;

// Some statistics of a segment step, which are computed in one pass over its source.
class SegmentPass {
 public:
  SegmentPass(const Stage& stage, const SegmentStep& step) : stage_(&stage), step_(&step) {}

  // Takes on `step.statistics[statistic]`; at most TileReducer::kMaxTargets times.
  void Add(int32_t statistic) { statistics_.push_back(statistic); }
  size_t size() const { return statistics_.size(); }

  const Stage& stage() const { return *stage_; }
  const SegmentStep& step() const { return *step_; }
  const Statistic& statistic(size_t i) const { return step_->statistics[statistics_[i]]; }
  const Routing& routing() const { return stage_->routings[step_->routing]; }
  const InputBuffer& input() const { return stage_->inputs[step_->source.input]; }
  const InputBuffer& index() const { return stage_->inputs[routing().index]; }
  int64_t cells() const { return step_->outer * routing().segments * step_->inner; }
  int64_t elements() const { return step_->outer * routing().routed_rows * step_->inner; }

  // The memory for `count` states of each statistic.
  int64_t StatesBytes(int64_t count) const;
  // The states from number `first` on, in such memory.
  Targets StatesIn(std::byte* memory, int64_t count, int64_t first = 0) const;

  // Writes the outputs of at most kMaxColumns cells, given the states of their rows.
  void Finish(const Targets& targets, Range cells, std::byte* output_block) const;
  // Copies cells of the step's `self` to its output.
  void KeepSelf(Range cells, std::byte* output_block) const;

 private:
  const Stage* stage_;
  const SegmentStep* step_;
  absl::InlinedVector<int32_t, 4> statistics_;
};

// ClearStates and MergeStates for all statistics of a pass.
void Clear(const Targets& targets, int64_t count);
void Merge(const Targets& targets, const Targets& later, int64_t count);

}  // namespace tdreduce::cpu
