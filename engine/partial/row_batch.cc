#include "engine/partial/row_batch.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "engine/support/status.h"

namespace tdreduce {
namespace {

int64_t RowBytes(const Tensor& tensor) { return tensor.bytes() / tensor.shape[0]; }

// Calls `visit` for each tensor of the first Rows, with the same tensor of the others.
template <class Visitor, class First, class... Others>
void ForEachTensor(Visitor visit, First& first, Others&... others) {
  visit(first.elements, others.elements...);
  if (first.mask) visit(*first.mask, *others.mask...);
  if (first.weights) visit(*first.weights, *others.weights...);
}

}  // namespace

int64_t Rows::bytes() const {
  int64_t row_bytes = 0;
  ForEachTensor([&](const Tensor& tensor) { row_bytes += RowBytes(tensor); }, *this);
  return count() * row_bytes;
}

absl::StatusOr<RowBatch> RowBatch::Make(const Rows& like, int64_t pieces, AccumulatorHost& host) {
  RowBatch batch;
  batch.room_ = like;
  absl::Status status;
  const auto allocate = [&](Tensor& tensor) {
    if (!status.ok()) return;
    tensor.shape[0] = pieces * like.count();
    const absl::StatusOr<std::byte*> memory = host.Allocate(tensor.bytes(), Lifetime::kCall);
    status = memory.status();
    tensor.data = memory.value_or(nullptr);
  };
  ForEachTensor(allocate, batch.room_);
  TDREDUCE_RETURN_IF_ERROR(status);
  return batch;
}

bool RowBatch::Suits(const Rows& rows) const {
  if (rows.count() > room_.count() / 2 || rows.mask.has_value() != room_.mask.has_value() ||
      rows.weights.has_value() != room_.weights.has_value()) {
    return false;
  }
  bool alike = true;
  const auto compare = [&](const Tensor& ours, const Tensor& theirs) {
    alike &= ours.dtype == theirs.dtype &&
             std::equal(ours.shape.begin() + 1, ours.shape.end(), theirs.shape.begin() + 1);
  };
  ForEachTensor(compare, room_, rows);
  return alike;
}

void RowBatch::Append(const Rows& rows) {
  if (empty()) room_.offset = rows.offset;
  const auto copy = [&](const Tensor& ours, const Tensor& theirs) {
    auto* to = static_cast<std::byte*>(const_cast<void*>(ours.data)) + count_ * RowBytes(ours);
    const int64_t bytes = theirs.bytes();
    for (int64_t row = 0; row < rows.count(); row += theirs.shape[0], to += bytes) {
      std::memcpy(to, theirs.data, bytes);
    }
  };
  ForEachTensor(copy, room_, rows);
  count_ += rows.count();
}

Rows RowBatch::Take() {
  Rows rows = room_;
  ForEachTensor([&](Tensor& tensor) { tensor.shape[0] = count_; }, rows);
  count_ = 0;
  return rows;
}

}  // namespace tdreduce
