#include "engine/partial/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/stats/families.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// A fold is worth its cost with this many bytes of a leaf, and this many more for each of state.
constexpr int64_t kWorthwhileBytes = 32 << 10;
constexpr int64_t kWorthwhileBytesPerStateByte = 16;

// How many pieces like this one a batch should take.
int64_t WorthwhilePieces(const Accumulator::Leaf& leaf, const Tensor& piece) {
  if (leaf.states.empty() || piece.bytes() == 0) return 0;
  int64_t bytes = kWorthwhileBytes;
  for (const Accumulator::State& state : leaf.states) {
    bytes += kWorthwhileBytesPerStateByte * state.array.cells() *
             StateBytes(state.array.statistic().family);
  }
  return bytes / piece.bytes();
}

}  // namespace

absl::StatusOr<Stream> Stream::Make(std::vector<Reduction> reductions, int64_t batch_bytes,
                                    AccumulatorHost& host) {
  TDREDUCE_ASSIGN_OR_RETURN(
      Accumulator accumulator,
      Accumulator::Make({.reductions = std::move(reductions), .streams = true}, host));
  return Stream(std::move(accumulator), host.with_elements() ? batch_bytes : 0);
}

absl::Status Stream::Add(const Value& input, const Weighting& weighting) {
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  InputTree tree(input);
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Accumulator::Piece> pieces,
                            accumulator_.Join(tree, weighting.weights.has_value()));
  batches_.resize(accumulator_.input().size());
  Fold fold(accumulator_);
  TDREDUCE_RETURN_IF_ERROR(fold.SetWeighting(tree, weighting));
  const bool plain = !weighting.mask && !weighting.weights;
  if (plain) TDREDUCE_RETURN_IF_ERROR(OpenBatches(tree, pieces));

  std::vector<const Accumulator::Piece*> batched;
  for (const Accumulator::Piece& piece : pieces) {
    const Tensor& tensor = *tree[piece.node].tensor;
    const Batch& batch = batches_[piece.leaf->node];
    const bool joins =
        plain && batch.capacity > 0 && tensor.shape[0] > 0 && tensor.shape[0] <= batch.capacity / 2;
    // A batch holds rows that follow each other.
    if (batch.rows > 0 && tensor.shape[0] > (joins ? batch.capacity - batch.rows : 0)) {
      TDREDUCE_RETURN_IF_ERROR(Flush(piece.leaf->node, fold));
    }
    if (joins) {
      batched.push_back(&piece);
    } else {
      TDREDUCE_RETURN_IF_ERROR(fold.Add(piece));
    }
  }
  TDREDUCE_RETURN_IF_ERROR(fold.Run());

  for (const Accumulator::Piece* piece : batched) {
    const Tensor& tensor = *tree[piece->node].tensor;
    Batch& batch = batches_[piece->leaf->node];
    if (batch.rows == 0) batch.offset = piece->offset;
    std::memcpy(batch.data + batch.rows * (tensor.bytes() / tensor.shape[0]), tensor.data,
                tensor.bytes());
    batch.rows += tensor.shape[0];
  }
  return Hold(tree, pieces, fold);
}

// Only a leaf that has come before gets a batch: in a checkpoint, most come once.
absl::Status Stream::OpenBatches(const InputTree& tree, Pieces pieces) {
  const auto wanted = [&](const Accumulator::Piece& piece) -> int64_t {
    if (piece.offset == 0 || batches_[piece.leaf->node].capacity > 0) return 0;
    return WorthwhilePieces(*piece.leaf, *tree[piece.node].tensor);
  };
  if (spare_batch_bytes_ == 0) return absl::OkStatus();
  int64_t bytes = 0;
  for (const Accumulator::Piece& piece : pieces) {
    if (wanted(piece) >= 2) bytes += tree[piece.node].tensor->bytes();
  }
  if (bytes == 0) return absl::OkStatus();
  const int64_t affordable = spare_batch_bytes_ / bytes;
  for (const Accumulator::Piece& piece : pieces) {
    const int64_t count = std::min(wanted(piece), affordable);
    if (count < 2) continue;
    const Tensor& tensor = *tree[piece.node].tensor;
    Batch& batch = batches_[piece.leaf->node];
    TDREDUCE_ASSIGN_OR_RETURN(
        batch.data, accumulator_.host().Allocate(count * tensor.bytes(), Lifetime::kCall));
    batch.capacity = count * tensor.shape[0];
    spare_batch_bytes_ -= count * tensor.bytes();
  }
  return absl::OkStatus();
}

// The batch's memory is in use until the fold has run.
absl::Status Stream::Flush(int32_t node, Fold& fold) {
  Batch& batch = batches_[node];
  const JoinedInput::Node& whole = accumulator_.input()[node];
  Tensor rows{*whole.dtype, whole.shape, batch.data};
  rows.shape[0] = std::exchange(batch.rows, 0);
  return fold.Add(accumulator_.leaf(node), rows, batch.offset);
}

absl::StatusOr<const std::byte*> Stream::Keep(const void* data, int64_t bytes) {
  held_bytes_ += bytes;
  TDREDUCE_ASSIGN_OR_RETURN(std::byte* const copy,
                            accumulator_.host().Allocate(bytes, Lifetime::kCall));
  std::memcpy(copy, data, bytes);
  return copy;
}

absl::Status Stream::Hold(const InputTree& tree, Pieces pieces, const Fold& fold) {
  absl::flat_hash_map<int32_t, const std::byte*> masks;  // By input; leaves may share one.
  for (const auto& [leaf, node, offset] : pieces) {
    const bool needed = std::ranges::any_of(leaf->uses, [](auto& use) { return use.state < 0; });
    Accumulator::HeldPiece held{*tree[node].tensor};
    if (!needed || held.tensor.bytes() == 0 || !accumulator_.host().with_elements()) continue;
    TDREDUCE_RETURN_IF_ERROR(accumulator_.host().Reserve(2 * sizeof(held), Lifetime::kCall));
    TDREDUCE_ASSIGN_OR_RETURN(held.tensor.data, Keep(held.tensor.data, held.tensor.bytes()));
    TDREDUCE_ASSIGN_OR_RETURN(Broadcast mask, fold.MaskOver(node));
    if (mask.present()) {
      const InputBuffer& given = fold.input(mask.input);
      const std::byte*& copy = masks[mask.input];
      if (copy == nullptr) {
        TDREDUCE_ASSIGN_OR_RETURN(copy, Keep(given.data, given.bytes()));
      }
      held.mask = {DType::kBool, {given.elements}, copy};
      held.mask_runs = std::move(mask.runs);
    }
    leaf->held.push_back(std::move(held));
  }
  return absl::OkStatus();
}

absl::StatusOr<const Accumulator*> Stream::Finish() {
  if (batches_.empty()) return Invalid("the stream is empty; expected at least one chunk");
  Fold fold(accumulator_);
  for (int32_t node = 0; node < std::ssize(batches_); ++node) {
    if (batches_[node].rows > 0) TDREDUCE_RETURN_IF_ERROR(Flush(node, fold));
  }
  TDREDUCE_RETURN_IF_ERROR(fold.Run());
  return &accumulator_;
}

}  // namespace tdreduce
