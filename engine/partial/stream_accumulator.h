#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "engine/partial/row_batch.h"
#include "engine/partial/rows.h"
#include "engine/plan/alignment.h"

namespace tdreduce {

// Folds chunks that follow each other along dim 0. Its memory depends on the results and not on the
// number of chunks, except that it keeps the leaves of which quantiles are wanted.
//
// The rows of a leaf reach its states by one of three routes. Shapes alone choose the route, so an
// op has the same bits whatever other ops are asked for.
class StreamAccumulator {
 public:
  // The batches for one set of reduced dims take at most `batch_bytes`. The host must outlive the
  // stream.
  static absl::StatusOr<StreamAccumulator> Make(std::vector<Reduction> reductions,
                                                int64_t batch_bytes, AccumulatorHost& host);

  // Nothing refers to the chunk afterwards, and the host may free what it lent for the piece.
  absl::Status Add(const Value& input, const Weighting& weighting);

  // Folds what waits in batches. The accumulator belongs to the stream.
  absl::StatusOr<Accumulator*> Finish();

  // The bytes of the elements that are kept for exact quantiles.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  enum class Route : uint8_t {
    kDefer,  // All rows so far are smaller than their states would be, and are kept in their place.
    kBatch,  // They are too few to be worth a fold, and wait for those of the next chunks.
    kFold,
  };

  // One leaf of the chunk in hand.
  struct Arrival {
    Accumulator::Piece piece;
    Rows rows;
    absl::InlinedVector<std::pair<DimSet, Route>, 1> routes;

    bool Takes(Route route) const;
    // Whether one of its routes needs a copy of the rows, with their mask and weights. A quantile
    // may need a copy besides, but perhaps without the weights.
    bool IsCopied() const;
  };

  struct Batches {
    bool opened = false;  // The leaf has had its share of `spare_batch_bytes_`.
    std::vector<std::pair<DimSet, RowBatch>> by_dims;
  };

  StreamAccumulator(Accumulator accumulator, int64_t batch_bytes)
      : accumulator_(std::move(accumulator)), spare_batch_bytes_(batch_bytes) {}

  absl::Status ReserveHistory();
  absl::Status OpenBatches(std::span<const Arrival> arrivals);
  RowBatch* BatchOf(const Accumulator::Leaf& leaf, DimSet dims);
  Route RouteOf(const Arrival& arrival, DimSet dims);
  absl::Status Admit(std::span<const Arrival> arrivals);
  int64_t LaterBytes(std::span<const Arrival> arrivals) const;
  absl::Status CopyWhatIsKept(std::span<Arrival> arrivals);
  absl::Status FoldWhatWaits(std::span<const Arrival> arrivals);

  Accumulator accumulator_;
  std::vector<Batches> batches_;  // By node.
  LayoutHistory history_;
  int64_t history_bytes_ = 0;  // What is reserved for it.
  int64_t spare_batch_bytes_;
  int64_t held_bytes_ = 0;
};

}  // namespace tdreduce
