#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "engine/partial/rows.h"
#include "engine/plan/operand.h"
#include "engine/plan/program.h"
#include "engine/plan/segment/segment_index.h"

namespace tdreduce {

// Has a backend compute the states of some joined pieces, in one program, and merges them into the
// accumulator as they come.
class Fold {
 public:
  explicit Fold(Accumulator& accumulator) : accumulator_(accumulator) {}
  Fold(const Fold&) = delete;
  Fold& operator=(const Fold&) = delete;
  ~Fold() { accumulator_.host().Release(reserved_bytes_); }

  // The tree and the weighting must outlive the fold.
  absl::Status SetWeighting(InputTree& tree, const Weighting& weighting,
                            LayoutHistory* history = nullptr);
  // Needed if the accumulator has segments.
  void SetIndex(SegmentIndex index);

  // Adds the steps that fold a leaf of the tree, under the weighting, into these of its states.
  absl::Status Add(const Accumulator::Piece& piece, const Accumulator::States& states);
  // The same for rows that bring their own weighting. Their elements must outlive the fold.
  absl::Status Add(const Accumulator::Leaf& leaf, const Accumulator::States& states,
                   const Rows& rows);

  // A leaf of the tree with its part of the weighting.
  absl::StatusOr<Rows> RowsOf(const Accumulator::Piece& piece);

  // Runs all that was added. A state gets its memory only when its first part arrives.
  absl::Status Run();

 private:
  // Where the program leaves the states of one piece. Small states take an output for each of their
  // words, from `first_output` on. Wide ones lie whole in that one output.
  struct Delivery {
    const Accumulator::Leaf* leaf = nullptr;
    Accumulator::State* state = nullptr;
    int32_t first_output = 0;
    StateArray::Placement placement;
    // The words of the present part that have arrived, which wait here for the last.
    SharedBlock words;
  };

  absl::Status Add(const Accumulator::Leaf& leaf, const Accumulator::States& states,
                   const Tensor& tensor, int64_t offset, StepSource source,
                   const WeightRange& range);
  absl::StatusOr<StepSource> FiltersOf(const Accumulator::Piece& piece);
  absl::Status Locate(const Accumulator::Piece& piece, const absl::Status& status) const;
  template <class Step>
  void AddSinks(const StateArray& array, Step& step);
  void AddWide(const Accumulator::State& state, StepSource source);
  SegmentStep SegmentStepOf(const Shape& shape, DimSet dims, StepSource source) const;
  absl::Status Deliver(const OutputPart& part);
  absl::Status DeliverWide(const OutputPart& part, const Delivery& delivery);

  Accumulator& accumulator_;
  Program program_;
  int64_t reserved_bytes_ = 0;
  InputTree* tree_ = nullptr;
  AlignedOperand mask_;
  AlignedOperand weights_;
  std::optional<SegmentIndex> index_;
  std::optional<Routing> routing_;    // Joins the program with the first step that needs it.
  std::vector<Delivery> deliveries_;  // In order of output.
};

// Adds an output at the end of the program's output block, and returns its number.
int32_t AppendOutput(DType dtype, int64_t elements, Program& program);

// What a Fold reserves to add the leaf to these states.
int64_t PlanningBytes(const Tensor& leaf, const Accumulator::States& states);

// Adds to `load` the work and the memory of folding a leaf into these states.
void AddLoad(const Tensor& leaf, const Accumulator::States& states, PieceLoad& load);

// Folds the deferred rows of states over the same dims, if they have any, and lets go of the rows.
absl::Status FoldDeferred(Accumulator& accumulator, const Accumulator::Leaf& leaf,
                          const Accumulator::States& states);

// What a state with deferred rows would hold in `count` cells from `first` on, which are a box.
absl::StatusOr<Accumulator::State> FoldDeferredCells(Accumulator& accumulator,
                                                     const Accumulator::Leaf& leaf,
                                                     const Accumulator::State& state, int64_t first,
                                                     int64_t count);

// The states of one whole input, as for Reduce, or with `segments` as for SegmentReduce.
absl::StatusOr<Accumulator> Accumulate(const Value& input, std::vector<Reduction> reductions,
                                       const Weighting& weighting, const Segments* segments,
                                       AccumulatorHost& host);

}  // namespace tdreduce
