#include "engine/partial/stream_accumulator.h"

#include <algorithm>
#include <utility>

#include "engine/partial/fold.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

using Leaf = Accumulator::Leaf;

// A fold is worth its cost with this many bytes of a leaf, and this many more for each cell.
constexpr int64_t kWorthwhileBytes = 32 << 10;
constexpr int64_t kWorthwhileBytesPerCell = 768;
// A leaf's rows are deferred while they take no more for each cell than the smallest state does.
// With fewer than kMinDeferredCells that would save nothing.
constexpr int64_t kDeferredBytesPerCell = 16;
constexpr int64_t kMinDeferredCells = 256;
// A fold's memory in units of PlanningBytes: the core's tiles take about half as much to plan as
// the fold's own program.
constexpr double kPlansPerFold = 1.5;

// How many pieces like this one, which has elements, a batch should take.
int64_t WorthwhilePieces(const Tensor& piece, DimSet dims) {
  return (kWorthwhileBytes + kWorthwhileBytesPerCell * MakeLayout(piece.shape, dims).cells) /
         piece.bytes();
}

bool HasQuantile(const Leaf& leaf) {
  return std::ranges::any_of(leaf.uses, [](const Accumulator::Use& use) { return use.state < 0; });
}

// The most memory that a batch takes for one such piece, with a mask and a weight for each element.
int64_t BatchedBytes(const Rows& rows) {
  const int64_t per_element = (rows.mask ? 1 : 0) + (rows.weights ? kWordBytes : 0);
  return rows.elements.bytes() + rows.elements.elements() * per_element;
}

bool HoldsWeights(const Accumulator& accumulator, const Leaf& leaf) {
  return std::ranges::any_of(leaf.uses, [&](const Accumulator::Use& use) {
    return use.state < 0 && !accumulator.reductions()[use.reduction].ignore_weights;
  });
}

}  // namespace

absl::StatusOr<StreamAccumulator> StreamAccumulator::Make(std::vector<Reduction> reductions,
                                                          int64_t batch_bytes,
                                                          AccumulatorHost& host) {
  TDREDUCE_ASSIGN_OR_RETURN(
      Accumulator accumulator,
      Accumulator::Make({.reductions = std::move(reductions), .streams = true}, host));
  return StreamAccumulator(std::move(accumulator), host.with_elements() ? batch_bytes : 0);
}

absl::Status StreamAccumulator::ReserveHistory() {
  const int64_t more = history_.bytes() - std::exchange(history_bytes_, history_.bytes());
  return more > 0 ? accumulator_.host().Reserve(more, Lifetime::kCall) : absl::OkStatus();
}

absl::Status StreamAccumulator::Add(const Value& input, const Weighting& weighting) {
  AccumulatorHost& host = accumulator_.host();
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  InputTree tree(input);
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Accumulator::Piece> pieces,
                            accumulator_.Join(tree, weighting.weights.has_value()));
  batches_.resize(accumulator_.input().size());
  Fold fold(accumulator_);
  TDREDUCE_RETURN_IF_ERROR(fold.SetWeighting(tree, weighting, &history_));
  TDREDUCE_RETURN_IF_ERROR(ReserveHistory());

  TDREDUCE_RETURN_IF_ERROR(
      host.Reserve(std::ssize(pieces) * int64_t{sizeof(Arrival)}, Lifetime::kPiece));
  std::vector<Arrival> arrivals;
  arrivals.reserve(pieces.size());
  for (const Accumulator::Piece& piece : pieces) {
    TDREDUCE_ASSIGN_OR_RETURN(Rows rows, fold.RowsOf(piece));
    if (rows.elements.elements() > 0) arrivals.push_back({piece, std::move(rows)});
  }
  TDREDUCE_RETURN_IF_ERROR(OpenBatches(arrivals));
  for (Arrival& arrival : arrivals) {
    for (const DimSet dims : arrival.piece.leaf->StateDims()) {
      arrival.routes.emplace_back(dims, RouteOf(arrival, dims));
    }
    if (host.with_elements() && HasQuantile(*arrival.piece.leaf)) {
      held_bytes_ += arrival.rows.elements.bytes();
    }
  }
  TDREDUCE_RETURN_IF_ERROR(Admit(arrivals));
  TDREDUCE_RETURN_IF_ERROR(FoldWhatWaits(arrivals));
  TDREDUCE_RETURN_IF_ERROR(CopyWhatIsKept(arrivals));

  for (const auto& [piece, rows, routes] : arrivals) {
    Leaf& leaf = *piece.leaf;
    const bool was_read = tree[piece.node].tensor->data == nullptr && !rows.memory.empty();
    for (const auto& [dims, route] : routes) {
      const Accumulator::States states = leaf.StatesOver(dims);
      switch (route) {
        case Route::kDefer:
          TDREDUCE_RETURN_IF_ERROR(
              host.Reserve(std::ssize(states) * 2 * int64_t{sizeof(Rows)}, Lifetime::kCall));
          for (Accumulator::State* state : states) state->deferred.push_back(rows);
          break;
        case Route::kBatch:
          TDREDUCE_RETURN_IF_ERROR(BatchOf(leaf, dims)->Append(rows, host));
          break;
        case Route::kFold:
          TDREDUCE_RETURN_IF_ERROR(was_read ? fold.Add(leaf, states, rows)
                                            : fold.Add(piece, states));
          break;
      }
    }
  }
  return fold.Run();
}

// Only a leaf that has come before gets batches: in a checkpoint, most come once. Its share is the
// most that any op could want, even if none selects it, so that no leaf's route depends on which
// ops are asked for.
absl::Status StreamAccumulator::OpenBatches(std::span<const Arrival> arrivals) {
  if (spare_batch_bytes_ == 0) return absl::OkStatus();
  const auto most_wanted = [&](const Arrival& arrival) -> int64_t {
    const bool opens = arrival.rows.offset > 0 && !batches_[arrival.piece.leaf->node].opened;
    return opens ? WorthwhilePieces(arrival.rows.elements, FirstDims(1)) : 0;
  };
  int64_t bytes = 0;
  for (const Arrival& arrival : arrivals) {
    if (most_wanted(arrival) < 2) continue;
    bytes += BatchedBytes(arrival.rows);
    if (bytes > spare_batch_bytes_ / 2) return absl::OkStatus();
  }
  const int64_t affordable = bytes == 0 ? 0 : spare_batch_bytes_ / bytes;
  for (const Arrival& arrival : arrivals) {
    const int64_t share = std::min(most_wanted(arrival), affordable);
    if (share < 2) continue;
    spare_batch_bytes_ -= share * BatchedBytes(arrival.rows);
    Batches& batches = batches_[arrival.piece.leaf->node];
    batches.opened = true;
    for (const DimSet dims : arrival.piece.leaf->StateDims()) {
      const int64_t count = std::min(share, WorthwhilePieces(arrival.rows.elements, dims));
      if (count < 2) continue;
      TDREDUCE_RETURN_IF_ERROR(accumulator_.host().Reserve(2 * sizeof(RowBatch), Lifetime::kCall));
      batches.by_dims.emplace_back(dims, RowBatch(arrival.rows, count));
    }
  }
  return absl::OkStatus();
}

RowBatch* StreamAccumulator::BatchOf(const Leaf& leaf, DimSet dims) {
  for (auto& [its_dims, batch] : batches_[leaf.node].by_dims) {
    if (its_dims == dims) return &batch;
  }
  return nullptr;
}

StreamAccumulator::Route StreamAccumulator::RouteOf(const Arrival& arrival, DimSet dims) {
  if (!accumulator_.host().with_elements()) return Route::kFold;
  Leaf& leaf = *arrival.piece.leaf;
  // The joined shape only grows, so once rows are not deferred, no later ones are.
  const Tensor so_far{arrival.rows.elements.dtype, accumulator_.input()[leaf.node].shape};
  const int64_t cells = MakeLayout(so_far.shape, dims).cells;
  if (cells >= kMinDeferredCells && so_far.bytes() <= kDeferredBytesPerCell * cells) {
    return Route::kDefer;
  }
  const RowBatch* const batch = BatchOf(leaf, dims);
  return batch != nullptr && batch->Suits(arrival.rows) ? Route::kBatch : Route::kFold;
}

bool StreamAccumulator::Arrival::Takes(Route route) const {
  return std::ranges::any_of(routes, [&](const auto& each) { return each.second == route; });
}

// A batch makes its own copy, but only of what is in memory.
bool StreamAccumulator::Arrival::IsCopied() const {
  return Takes(Route::kDefer) || (Takes(Route::kBatch) && !rows.in_memory());
}

// States that take the place of deferred rows count only as later bytes, since the stream may end
// first, and since those rows are freed leaf by leaf.
absl::Status StreamAccumulator::Admit(std::span<const Arrival> arrivals) {
  int64_t bytes = 0;
  PieceLoad load{.later_bytes = LaterBytes(arrivals)};
  for (const Arrival& arrival : arrivals) {
    Leaf& leaf = *arrival.piece.leaf;
    if (arrival.IsCopied() || HasQuantile(leaf)) bytes += arrival.rows.elements.bytes();
    for (const auto& [dims, route] : arrival.routes) {
      const Accumulator::States states = leaf.StatesOver(dims);
      AddLoad(arrival.rows.elements, states, load);
      if (route == Route::kDefer || !states.front()->deferred.empty()) continue;
      for (const Accumulator::State* state : states) bytes += state->missing_bytes();
    }
  }
  return accumulator_.Admit(bytes, load);
}

// What the leaves that come for the first time will take once many more such chunks have come, and
// for their results.
int64_t StreamAccumulator::LaterBytes(std::span<const Arrival> arrivals) const {
  double bytes = 0;
  double for_batches = 0;
  size_t most_batches = 0;
  for (const auto& [piece, rows, routes] : arrivals) {
    if (rows.offset > 0) continue;
    most_batches = std::max(most_batches, routes.size());
    for (const auto& [dims, route] : routes) {
      const int64_t pieces = WorthwhilePieces(rows.elements, dims);
      if (pieces >= 2) for_batches += static_cast<double>(pieces) * BatchedBytes(rows);
      const Accumulator::States states = piece.leaf->StatesOver(dims);
      int64_t per_cell = kWordBytes * std::ssize(piece.leaf->uses);
      if (route == Route::kDefer) {
        per_cell = std::max(per_cell, kDeferredBytesPerCell);
        for (const Accumulator::State* state : states) per_cell += state->cell_bytes();
      }
      bytes += static_cast<double>(states.front()->cells()) * per_cell;
      bytes += kPlansPerFold * PlanningBytes(rows.elements, states);
    }
  }
  bytes += std::min(for_batches, static_cast<double>(most_batches * spare_batch_bytes_));
  return static_cast<int64_t>(std::min(bytes, 0x1p60));
}

// Folds the deferred rows and the batches that these arrivals cannot join, so that earlier rows
// reach the states first.
absl::Status StreamAccumulator::FoldWhatWaits(std::span<const Arrival> arrivals) {
  Fold fold(accumulator_);
  for (const auto& [piece, rows, routes] : arrivals) {
    for (const auto& [dims, route] : routes) {
      if (route == Route::kDefer) continue;
      const Accumulator::States states = piece.leaf->StatesOver(dims);
      TDREDUCE_RETURN_IF_ERROR(FoldDeferred(accumulator_, *piece.leaf, states));
      RowBatch* const batch = BatchOf(*piece.leaf, dims);
      if (batch == nullptr || batch->empty()) continue;
      if (route == Route::kBatch && batch->HasRoomFor(rows)) continue;
      TDREDUCE_RETURN_IF_ERROR(fold.Add(*piece.leaf, states, batch->Take()));
    }
  }
  return fold.Run();
}

absl::Status StreamAccumulator::CopyWhatIsKept(std::span<Arrival> arrivals) {
  AccumulatorHost& host = accumulator_.host();
  if (!host.with_elements()) return absl::OkStatus();
  RowCopier copier(host);
  for (Arrival& arrival : arrivals) {
    Rows& rows = arrival.rows;
    Leaf& leaf = *arrival.piece.leaf;
    const bool held = HasQuantile(leaf);
    if (!held && !arrival.IsCopied()) continue;
    const bool holds_weights = HoldsWeights(accumulator_, leaf);
    TDREDUCE_RETURN_IF_ERROR(
        copier.Add(rows, /*with_weights=*/holds_weights || arrival.IsCopied()));
    if (!held) continue;
    TDREDUCE_RETURN_IF_ERROR(host.Reserve(2 * sizeof(Rows), Lifetime::kCall));
    leaf.held.push_back(rows);
    if (!holds_weights) leaf.held.back().weights.reset();
  }
  return copier.Copy();
}

absl::StatusOr<Accumulator*> StreamAccumulator::Finish() {
  if (batches_.empty()) return Invalid("the stream is empty; expected at least one chunk");
  Fold fold(accumulator_);
  for (int32_t node = 0; node < std::ssize(batches_); ++node) {
    Leaf& leaf = accumulator_.leaf(node);
    for (auto& [dims, batch] : batches_[node].by_dims) {
      if (batch.empty()) continue;
      TDREDUCE_RETURN_IF_ERROR(fold.Add(leaf, leaf.StatesOver(dims), batch.Take()));
    }
  }
  TDREDUCE_RETURN_IF_ERROR(fold.Run());
  return &accumulator_;
}

}  // namespace tdreduce
