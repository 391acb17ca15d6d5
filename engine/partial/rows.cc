#include "engine/partial/rows.h"

#include <cstring>

#include "engine/support/status.h"

namespace tdreduce {
namespace {

absl::Status CropTensor(Box box, Tensor& tensor, Rows& owner, AccumulatorHost& host) {
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    if (tensor.shape[dim] != 1) continue;
    box.start[dim] = 0;
    box.shape[dim] = 1;
  }
  const BoxRuns runs(tensor.shape, box);
  const int64_t size = SizeOf(tensor.dtype);
  const auto* const whole = static_cast<const std::byte*>(tensor.data);
  tensor.shape = std::move(box.shape);
  if (runs.count() == 1) {
    tensor.data = whole + runs.Offset(0) * size;
    return absl::OkStatus();
  }
  TDREDUCE_ASSIGN_OR_RETURN(const SharedBlock& block, host.Lend(tensor.bytes()));
  const int64_t bytes = runs.length() * size;
  for (int64_t run = 0; run < runs.count(); ++run) {
    std::memcpy(block.get() + run * bytes, whole + runs.Offset(run) * size, bytes);
  }
  tensor.data = owner.memory.emplace_back(block).get();
  return absl::OkStatus();
}

}  // namespace

bool Rows::in_memory() const {
  bool all = true;
  VisitTensors([&](const Tensor& tensor) { all &= tensor.data != nullptr; }, *this);
  return all;
}

absl::StatusOr<Rows> CropRows(const Rows& rows, const Box& box, AccumulatorHost& host) {
  Rows part = rows;
  absl::Status status;
  VisitTensors([&](Tensor& tensor) { status.Update(CropTensor(box, tensor, part, host)); }, part);
  TDREDUCE_RETURN_IF_ERROR(status);
  return part;
}

absl::Status RowCopier::Add(Rows& rows, bool with_weights) {
  TDREDUCE_RETURN_IF_ERROR(Add(rows.elements, rows));
  if (rows.mask) TDREDUCE_RETURN_IF_ERROR(Add(*rows.mask, rows));
  return rows.weights && with_weights ? Add(*rows.weights, rows) : absl::OkStatus();
}

absl::Status RowCopier::Add(Tensor& tensor, Rows& owner) {
  SharedBlock& block =
      blocks_[{tensor.data != nullptr ? tensor.data : tensor.lazy, tensor.bytes()}];
  if (block == nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(block, host_.Lend(tensor.bytes()));
    copies_.push_back({tensor, block.get()});
  }
  tensor.data = owner.memory.emplace_back(block).get();
  tensor.lazy = nullptr;
  return absl::OkStatus();
}

}  // namespace tdreduce
