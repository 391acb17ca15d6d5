#include "engine/partial/stream_accumulator.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/partial/fold.h"
#include "engine/stats/families.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// A fold is worth its cost with this many bytes of a leaf, and this many more for each of state.
constexpr int64_t kWorthwhileBytes = 32 << 10;
constexpr int64_t kWorthwhileBytesPerStateByte = 16;

// How many pieces like this one, which has elements, a batch should take.
int64_t WorthwhilePieces(const Accumulator::Leaf& leaf, const Tensor& piece) {
  if (leaf.states.empty()) return 0;
  int64_t bytes = kWorthwhileBytes;
  for (const Accumulator::State& state : leaf.states) {
    bytes += kWorthwhileBytesPerStateByte * state.array.cells() *
             StateBytes(state.array.statistic().family);
  }
  return bytes / piece.bytes();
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

absl::Status StreamAccumulator::Outline(const Value& input, const Weighting& weighting) {
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  InputTree tree(input);
  TDREDUCE_RETURN_IF_ERROR(accumulator_.input().CheckContinues(tree));
  TDREDUCE_RETURN_IF_ERROR(
      AlignWeighting(tree, weighting, {accumulator_.reductions(), nullptr, &history_}).status());
  return ReserveHistory();
}

absl::Status StreamAccumulator::Add(const Value& input, const Weighting& weighting) {
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  InputTree tree(input);
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Accumulator::Piece> pieces,
                            accumulator_.Join(tree, weighting.weights.has_value()));
  batches_.resize(accumulator_.input().size());
  Fold fold(accumulator_);
  TDREDUCE_RETURN_IF_ERROR(fold.SetWeighting(tree, weighting, &history_));
  TDREDUCE_RETURN_IF_ERROR(ReserveHistory());
  TDREDUCE_RETURN_IF_ERROR(
      accumulator_.host().Reserve(std::ssize(pieces) * int64_t{sizeof(Rows)}, Lifetime::kPiece));
  std::vector<Rows> rows;
  rows.reserve(pieces.size());
  for (const Accumulator::Piece& piece : pieces) {
    TDREDUCE_ASSIGN_OR_RETURN(rows.emplace_back(), fold.RowsOf(piece));
  }
  TDREDUCE_RETURN_IF_ERROR(OpenBatches(pieces, rows));

  std::vector<size_t> batched;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (rows[i].elements.elements() == 0) continue;
    RowBatch* const batch = batches_[pieces[i].leaf->node].get();
    const bool joins = batch != nullptr && batch->Suits(rows[i]);
    if (batch != nullptr && !batch->empty() && !(joins && batch->HasRoomFor(rows[i]))) {
      TDREDUCE_RETURN_IF_ERROR(fold.Add(*pieces[i].leaf, batch->Take()));
    }
    if (joins) {
      batched.push_back(i);
    } else {
      TDREDUCE_RETURN_IF_ERROR(fold.Add(pieces[i]));
    }
  }
  TDREDUCE_RETURN_IF_ERROR(fold.Run());
  for (const size_t i : batched) batches_[pieces[i].leaf->node]->Append(rows[i]);
  return Hold(pieces, rows);
}

// Only a leaf that has come before gets a batch: in a checkpoint, most come once.
absl::Status StreamAccumulator::OpenBatches(Pieces pieces, std::span<const Rows> rows) {
  if (spare_batch_bytes_ == 0) return absl::OkStatus();
  const auto wanted = [&](size_t i) -> int64_t {
    const bool opens = rows[i].offset > 0 && batches_[pieces[i].leaf->node] == nullptr;
    const Tensor& elements = rows[i].elements;
    return opens && elements.elements() > 0 ? WorthwhilePieces(*pieces[i].leaf, elements) : 0;
  };
  int64_t bytes = 0;
  for (size_t i = 0; i < pieces.size(); ++i) bytes += wanted(i) >= 2 ? rows[i].bytes() : 0;
  const int64_t affordable = bytes == 0 ? 0 : spare_batch_bytes_ / bytes;
  for (size_t i = 0; i < pieces.size() && affordable >= 2; ++i) {
    const int64_t count = std::min(wanted(i), affordable);
    if (count < 2) continue;
    TDREDUCE_RETURN_IF_ERROR(accumulator_.host().Reserve(sizeof(RowBatch), Lifetime::kCall));
    TDREDUCE_ASSIGN_OR_RETURN(RowBatch batch, RowBatch::Make(rows[i], count, accumulator_.host()));
    batches_[pieces[i].leaf->node] = std::make_unique<RowBatch>(std::move(batch));
    spare_batch_bytes_ -= count * rows[i].bytes();
  }
  return absl::OkStatus();
}

absl::StatusOr<const void*> StreamAccumulator::Keep(const Tensor& tensor) {
  held_bytes_ += tensor.bytes();
  TDREDUCE_ASSIGN_OR_RETURN(std::byte* const copy,
                            accumulator_.host().Allocate(tensor.bytes(), Lifetime::kCall));
  return std::memcpy(copy, tensor.data, tensor.bytes());
}

absl::Status StreamAccumulator::Hold(Pieces pieces, std::span<const Rows> rows) {
  if (!accumulator_.host().with_elements()) return absl::OkStatus();
  absl::flat_hash_map<std::pair<const void*, int64_t>, const void*> masks;  // Leaves may share one.
  for (size_t i = 0; i < pieces.size(); ++i) {
    Accumulator::Leaf& leaf = *pieces[i].leaf;
    const bool needed = std::ranges::any_of(leaf.uses, [](auto& use) { return use.state < 0; });
    if (!needed || rows[i].elements.elements() == 0) continue;
    TDREDUCE_RETURN_IF_ERROR(accumulator_.host().Reserve(2 * sizeof(Rows), Lifetime::kCall));
    Rows& held = leaf.held.emplace_back(Rows{rows[i].elements, rows[i].mask});
    TDREDUCE_ASSIGN_OR_RETURN(held.elements.data, Keep(held.elements));
    if (!held.mask) continue;
    const void*& copy = masks[{held.mask->data, held.mask->bytes()}];
    if (copy == nullptr) {
      TDREDUCE_ASSIGN_OR_RETURN(copy, Keep(*held.mask));
    }
    held.mask->data = copy;
  }
  return absl::OkStatus();
}

absl::StatusOr<const Accumulator*> StreamAccumulator::Finish() {
  if (batches_.empty()) return Invalid("the stream is empty; expected at least one chunk");
  Fold fold(accumulator_);
  for (int32_t node = 0; node < std::ssize(batches_); ++node) {
    if (batches_[node] == nullptr || batches_[node]->empty()) continue;
    TDREDUCE_RETURN_IF_ERROR(fold.Add(accumulator_.leaf(node), batches_[node]->Take()));
  }
  TDREDUCE_RETURN_IF_ERROR(fold.Run());
  return &accumulator_;
}

}  // namespace tdreduce
