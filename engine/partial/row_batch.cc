#include "engine/partial/row_batch.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "engine/support/status.h"

namespace tdreduce {
namespace {

int64_t RowBytes(const Tensor& tensor) { return tensor.bytes() / tensor.shape[0]; }

}  // namespace

RowBatch::RowBatch(const Rows& like, int64_t pieces)
    : room_{like.elements, like.mask, like.weights}, max_count_(pieces * like.count()) {
  const auto clear = [](Tensor& tensor) {
    tensor = {tensor.dtype, tensor.shape};
    tensor.shape[0] = 0;
  };
  VisitTensors(clear, room_);
}

absl::Status RowBatch::Allocate(AccumulatorHost& host) {
  absl::Status status;
  const auto allocate = [&](Tensor& tensor) {
    tensor.shape[0] = max_count_;
    const absl::StatusOr<SharedBlock> block = status.ok() ? host.Lend(tensor.bytes()) : status;
    status = block.status();
    if (status.ok()) tensor.data = room_.memory.emplace_back(*block).get();
  };
  VisitTensors(allocate, room_);
  return status;
}

bool RowBatch::Suits(const Rows& rows) const {
  if (rows.count() > max_count_ / 2 || rows.mask.has_value() != room_.mask.has_value() ||
      rows.weights.has_value() != room_.weights.has_value()) {
    return false;
  }
  bool alike = true;
  const auto compare = [&](const Tensor& ours, const Tensor& theirs) {
    alike &= ours.dtype == theirs.dtype &&
             std::equal(ours.shape.begin() + 1, ours.shape.end(), theirs.shape.begin() + 1);
  };
  VisitTensors(compare, room_, rows);
  return alike;
}

absl::Status RowBatch::Append(const Rows& rows, AccumulatorHost& host) {
  if (room_.memory.empty()) TDREDUCE_RETURN_IF_ERROR(Allocate(host));
  if (empty()) room_.offset = rows.offset;
  const auto copy = [&](const Tensor& ours, const Tensor& theirs) {
    auto* to = static_cast<std::byte*>(const_cast<void*>(ours.data)) + count_ * RowBytes(ours);
    const int64_t bytes = theirs.bytes();
    for (int64_t row = 0; row < rows.count(); row += theirs.shape[0], to += bytes) {
      std::memcpy(to, theirs.data, bytes);
    }
  };
  VisitTensors(copy, room_, rows);
  count_ += rows.count();
  return absl::OkStatus();
}

Rows RowBatch::Take() {
  Rows rows = room_;
  VisitTensors([&](Tensor& tensor) { tensor.shape[0] = count_; }, rows);
  count_ = 0;
  return rows;
}

}  // namespace tdreduce
