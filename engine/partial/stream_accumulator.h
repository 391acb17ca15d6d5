#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "engine/partial/row_batch.h"
#include "engine/plan/alignment.h"

namespace tdreduce {

// Folds chunks that follow each other along dim 0. Its memory depends on the results and not on the
// number of chunks, except that it keeps the leaves of which quantiles are wanted.
//
// Each fold of a leaf costs a step to plan and a merge for every cell. Where a chunk has too little
// of a leaf to be worth that, its rows are batched with those of the next chunks first.
class StreamAccumulator {
 public:
  // All batches together take at most `batch_bytes`. The host must outlive the stream.
  static absl::StatusOr<StreamAccumulator> Make(std::vector<Reduction> reductions,
                                                int64_t batch_bytes, AccumulatorHost& host);

  // Nothing refers to the chunk afterwards, and the host may free what it lent for the piece.
  absl::Status Add(const Value& input, const Weighting& weighting);

  // Checks the shapes of a chunk that is to come in pieces, and takes the layouts from them.
  absl::Status Outline(const Value& input, const Weighting& weighting);

  // Folds what is left. The accumulator belongs to the stream.
  absl::StatusOr<const Accumulator*> Finish();

  // What is kept for quantiles.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  using Pieces = std::span<const Accumulator::Piece>;

  StreamAccumulator(Accumulator accumulator, int64_t batch_bytes)
      : accumulator_(std::move(accumulator)), spare_batch_bytes_(batch_bytes) {}

  absl::Status ReserveHistory();
  absl::Status OpenBatches(Pieces pieces, std::span<const Rows> rows);
  absl::Status Hold(Pieces pieces, std::span<const Rows> rows);
  absl::StatusOr<const void*> Keep(const Tensor& tensor);

  Accumulator accumulator_;
  std::vector<std::unique_ptr<RowBatch>> batches_;  // By node; null where there is none.
  LayoutHistory history_;
  int64_t history_bytes_ = 0;  // What is reserved for it.
  int64_t spare_batch_bytes_;
  int64_t held_bytes_ = 0;
};

}  // namespace tdreduce
