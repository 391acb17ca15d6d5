#include "client/cpp/reply_sink.h"

#include <unistd.h>

#include <utility>

#include "absl/hash/hash.h"
#include "client/cpp/box_check.h"
#include "engine/support/arithmetic.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// The product over the dims of hash(end) - hash(start), modulo 2^64. Along each dim these
// differences telescope, so the fingerprints of boxes that cover a tensor once add up to that of
// the whole. Those of any other boxes almost surely do not.
uint64_t Fingerprint(const Box& box) {
  uint64_t product = 1;
  for (size_t dim = 0; dim < box.shape.size(); ++dim) {
    const auto hash = [&](int64_t at) -> uint64_t { return absl::HashOf(dim, at); };
    product *= hash(box.start[dim] + box.shape[dim]) - hash(box.start[dim]);
  }
  return product;
}

absl::Status TooFewBytes() { return Invalid("it has too few bytes for its boxes"); }

}  // namespace

absl::Status ReplySink::Begin(std::span<const Result> results) {
  results_.assign(results.begin(), results.end());
  TDREDUCE_RETURN_IF_ERROR(next_ != nullptr ? next_->Begin(results) : Allocate());
  for (const Result& result : results_) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) { tensors_.push_back(leaf); });
  }
  written_.resize(tensors_.size());
  return absl::OkStatus();
}

absl::Status ReplySink::Allocate() {
  constexpr int64_t kAlignment = 64;
  std::vector<Tensor*> leaves;
  for (Result& result : results_) {
    ForEachLeaf(result.value, [&](Tensor& leaf) { leaves.push_back(&leaf); });
  }
  // The system would overcommit, so results larger than the machine would fail only once they are
  // written, perhaps hours later.
  const int64_t machine_bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  int64_t bytes = 0;
  for (const Tensor* leaf : leaves) {
    bytes += RoundUp(leaf->bytes(), kAlignment);
    if (bytes <= machine_bytes) continue;
    return TooLarge("the results: with one of shape ", FormatShape(leaf->shape), " they take ",
                    bytes, " bytes, but the client's machine has ", machine_bytes);
  }
  TDREDUCE_ASSIGN_OR_RETURN(std::byte * next, memory_(bytes));
  for (Tensor* leaf : leaves) {
    leaf->data = std::exchange(next, next + RoundUp(leaf->bytes(), kAlignment));
  }
  return absl::OkStatus();
}

absl::Status ReplySink::WriteFrom(const core::TensorBox& box, Reader read) {
  TDREDUCE_RETURN_IF_ERROR(CheckBox(box, tensors_));
  written_[box.tensor] += Fingerprint(box.box);
  if (next_ != nullptr) return PassOn(box, read);
  const Tensor& whole = tensors_[box.tensor];
  auto* const elements = static_cast<std::byte*>(const_cast<void*>(whole.data));
  const int64_t size = SizeOf(whole.dtype);
  const BoxRuns runs(whole.shape, box.box);
  for (int64_t run = 0; run < runs.count(); ++run) {
    if (!read(runs.length() * size, elements + runs.Offset(run) * size)) return TooFewBytes();
  }
  return absl::OkStatus();
}

absl::Status ReplySink::PassOn(const core::TensorBox& box, Reader read) {
  constexpr int64_t kPartBytes = 1 << 20;
  part_.resize(kPartBytes);
  const int64_t size = SizeOf(tensors_[box.tensor].dtype);
  const Shape tile = ChooseTile(box.box.shape, kPartBytes / size);
  return ForEachTile(box.box, tile, [&](const Box& part) {
    if (!read(part.elements() * size, part_.data())) return TooFewBytes();
    return next_->Write({box.tensor, part}, part_.data());
  });
}

absl::StatusOr<std::vector<Result>> ReplySink::Finish() {
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (written_[i] == Fingerprint(Box::Whole(tensors_[i].shape))) continue;
    return Invalid("elements of result tensor ", i, " are missing, or came twice");
  }
  return std::move(results_);
}

absl::Status MoveToSink(std::vector<Result>& results, core::Sink& sink) {
  std::vector<Tensor> tensors;
  for (Result& result : results) {
    ForEachLeaf(result.value, [&](Tensor& leaf) {
      tensors.push_back(leaf);
      leaf.data = nullptr;
    });
  }
  TDREDUCE_RETURN_IF_ERROR(sink.Begin(results));
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    if (tensors[i].elements() == 0) continue;
    TDREDUCE_RETURN_IF_ERROR(sink.Write({i, Box::Whole(tensors[i].shape)},
                                        static_cast<const std::byte*>(tensors[i].data)));
  }
  return absl::OkStatus();
}

}  // namespace sdk
}  // namespace tdreduce
