#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "engine/partial/row_batch.h"
#include "engine/plan/operand.h"
#include "engine/plan/program.h"
#include "engine/plan/segment_index.h"

namespace tdreduce {

// Has a backend compute the states of some joined pieces, in one program, and merges them into the
// accumulator.
class Fold {
 public:
  explicit Fold(Accumulator& accumulator) : accumulator_(accumulator) {}

  // The tree and the weighting must outlive the fold.
  absl::Status SetWeighting(InputTree& tree, const Weighting& weighting,
                            LayoutHistory* history = nullptr);
  // Needed if the accumulator has segments.
  void SetIndex(SegmentIndex index);

  // A leaf of the tree, under the weighting.
  absl::Status Add(const Accumulator::Piece& piece);
  // Rows that bring their own weighting. Their elements must outlive the fold.
  absl::Status Add(Accumulator::Leaf& leaf, const Rows& rows);

  // A leaf of the tree with its part of the weighting.
  absl::StatusOr<Rows> RowsOf(const Accumulator::Piece& piece);

  absl::Status Run();

 private:
  // Where the program leaves the states of one piece: a word of each in each of several outputs.
  struct Delivery {
    StateArray* array = nullptr;
    int32_t first_output = 0;
    StateArray::Placement placement;
  };

  absl::Status Add(Accumulator::Leaf& leaf, const Tensor& tensor, int64_t offset, StepSource source,
                   const WeightRange& range);
  absl::StatusOr<StepSource> FiltersOf(const Accumulator::Piece& piece);
  absl::Status Locate(const Accumulator::Piece& piece, const absl::Status& status) const;
  template <class Step>
  void AddSinks(const StateArray& array, Step& step);
  SegmentStep SegmentStepOf(const Shape& shape, DimSet dims, StepSource source) const;

  Accumulator& accumulator_;
  Program program_;
  InputTree* tree_ = nullptr;
  AlignedOperand mask_;
  AlignedOperand weights_;
  std::optional<SegmentIndex> index_;
  std::optional<Routing> routing_;  // Joins the program with the first step that needs it.
  std::vector<Delivery> deliveries_;
};

// The states of one whole input, as for Reduce, or with `segments` as for SegmentReduce.
absl::StatusOr<Accumulator> Accumulate(const Value& input, std::vector<Reduction> reductions,
                                       const Weighting& weighting, const Segments* segments,
                                       AccumulatorHost& host);

}  // namespace tdreduce
