#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/core/tiling/analysis.h"
#include "engine/core/tiling/batch.h"
#include "engine/core/tiling/carries.h"
#include "engine/core/tiling/segment_view.h"
#include "engine/graph/dataflow/expr.h"

namespace tdreduce::core {

// Adds to a batch the work for one tile. A window of any array is the same operation on windows of
// what the array is made from, down to those that are loaded. What a method returns is in terms of
// the batch's dataflow.
class Slicer {
 public:
  Slicer(const Analysis& analysis, Carries& carries, Batch& batch)
      : analysis_(analysis), flow_(analysis.flow()), carries_(carries), batch_(batch) {
    carries.BeginTile();
  }

  absl::StatusOr<graph::ArrayId> Slice(graph::ArrayId id, const Window& window);
  // The same, but an array that is stored is computed.
  absl::StatusOr<graph::ArrayId> Compute(graph::ArrayId id, const Window& window);

  // A step's source, narrowed to some samples of some cells, with its mask and weights.
  absl::StatusOr<StepSource> SliceCells(const StepSource& source, const Window& cells,
                                        const Window& samples);
  // From now on SliceCells leaves wide columns of a tensor in memory where they lie, if the backend
  // can read them there. Only for the sources of a reduce step.
  void AllowGaps() { allows_gaps_ = analysis_.tiling().reads_gaps; }
  // The step for some results of a segment step, if a tile can hold all that they are made from.
  absl::StatusOr<SegmentStep> SliceSegments(const SegmentStep& step, const Window& results);
  // The step for a part of its source, without `self`. If `margins` is set, rows may name segments
  // outside `segments`. The step then has a spare segment at either end, which takes those rows.
  absl::StatusOr<SegmentStep> SliceRows(const SegmentStep& step, const SegmentView::Part& part,
                                        const Window& segments, bool margins);

 private:
  using Key = std::pair<graph::ArrayId, Window>;

  // Chains can be too long to recurse along. So the private methods note what they lack in
  // `pending_` and add nothing, and are called again once that is there.
  template <class Attempt>
  auto Complete(Attempt attempt) -> absl::StatusOr<decltype(attempt())>;
  absl::Status ComputePending();
  bool Waits() const { return pending_.size() > known_pending_; }
  graph::ArrayId Get(graph::ArrayId id, const Window& window);
  graph::ArrayId GetWhole(graph::ArrayId id) { return Get(id, Window::Whole(flow_[id].elements)); }

  graph::ArrayId Define(graph::ArrayId id, const Window& window);
  graph::ArrayId DefineInstruction(const graph::Array& array, const Window& window);
  graph::ArrayId DefineGather(const graph::Array& array, const Window& window);
  // These give kNoArray where the window does not suit the step.
  template <class Step>
  graph::ArrayId DefineStep(graph::ArrayId id, Step step, const Window& window);
  graph::ArrayId DefineStep(graph::ArrayId id, NormalizeStep step, const Window& window);
  graph::ArrayId DefineStep(graph::ArrayId id, ScanStep step, const Window& window);
  graph::ArrayId DefineStep(graph::ArrayId id, const SegmentStep& step, const Window& window);

  Broadcast BroadcastOf(const Broadcast& operand, const Window& window);
  StepSource ElementsOf(const StepSource& source, const Window& elements);
  std::optional<StepSource> CellsOf(const StepSource& source, const Window& cells,
                                    const Window& samples, bool allows_gaps = false);
  std::optional<SegmentStep> SegmentsOf(const SegmentStep& step, const Window& results);
  SegmentStep RowsOf(const SegmentStep& step, const SegmentView::Part& part, const Window& segments,
                     bool margins);
  graph::Expr OffsetsOf(const Window& window, const Runs& walk);
  graph::Expr Local(graph::ArrayId id) { return {batch_.flow(), id}; }

  const Analysis& analysis_;
  const graph::Dataflow& flow_;
  Carries& carries_;
  Batch& batch_;
  bool allows_gaps_ = false;
  absl::flat_hash_map<Key, graph::ArrayId> sliced_;
  std::vector<Key> pending_;
  size_t known_pending_ = 0;  // The size of `pending_` before the attempt in progress.
};

}  // namespace tdreduce::core
