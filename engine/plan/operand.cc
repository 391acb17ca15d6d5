#include "engine/plan/operand.h"

#include <algorithm>

#include "engine/stats/compensated.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// `own` has the rank of `target`, and its sizes or 1.
Runs BroadcastRuns(const Shape& own, const Shape& target) {
  Runs runs;
  int64_t own_stride = 1;
  for (size_t dim = target.size(); dim-- > 0;) {
    if (target[dim] == 1) continue;
    const bool repeats = own[dim] == 1;
    if (runs.empty() || (runs.back().stride == 0) != repeats) {
      runs.push_back({1, repeats ? 0 : own_stride});
    }
    runs.back().size *= target[dim];
    own_stride *= own[dim];
  }
  std::reverse(runs.begin(), runs.end());
  return runs;
}

absl::Status CheckMaskDType(const Tensor& mask) {
  if (mask.dtype == DType::kBool) return absl::OkStatus();
  return Invalid("the dtype is ", DTypeName(mask.dtype), "; expected bool");
}

}  // namespace

int32_t AddInput(const Tensor& tensor, Program& program) {
  program.inputs.push_back(BufferOf(tensor));
  program.input_bytes += tensor.bytes();
  return static_cast<int32_t>(program.inputs.size() - 1);
}

absl::StatusOr<AlignedOperand> AlignedOperand::Make(OperandRole role,
                                                    const std::optional<Value>& value,
                                                    InputTree& tree, Program& program,
                                                    const OperandUse& use) {
  AlignedOperand operand;
  if (!value) return operand;
  operand.first_input_ = static_cast<int32_t>(program.inputs.size());
  const auto read = [&]() -> absl::Status {
    TDREDUCE_RETURN_IF_ERROR(ValidateValue(*value));
    TDREDUCE_ASSIGN_OR_RETURN(operand.alignment_, Alignment::Make(role, *value, tree, use));
    const InputTree own(*value);
    for (int32_t node = 0; node < own.size(); ++node) {
      const Tensor* tensor = own[node].tensor;
      if (tensor == nullptr) continue;
      const absl::Status status =
          role == OperandRole::kWeights ? operand.range_.Add(*tensor) : CheckMaskDType(*tensor);
      if (!status.ok()) return node == 0 ? status : Within(own.Describe(node), status);
      AddInput(*tensor, program);
      operand.known_whole_.push_back(false);
    }
    return absl::OkStatus();
  };
  if (const absl::Status status = read(); !status.ok()) return Within(NameOf(role), status);
  return operand;
}

absl::StatusOr<Broadcast> AlignedOperand::Over(const InputTree& tree, int32_t leaf,
                                               int exponent) const {
  if (!alignment_) return Broadcast{};
  TDREDUCE_ASSIGN_OR_RETURN(const Alignment::Placement placement, alignment_->On(tree, leaf));
  return Broadcast{first_input_ + placement.number,
                   BroadcastRuns(placement.tensor.shape, tree[leaf].tensor->shape),
                   Scaled(1.0, -exponent)};
}

absl::StatusOr<Tensor> AlignedOperand::Aligned(const InputTree& tree, int32_t leaf) const {
  TDREDUCE_ASSIGN_OR_RETURN(Alignment::Placement placement, alignment_->On(tree, leaf));
  return std::move(placement.tensor);
}

absl::Status AlignedOperand::CheckWhole(const InputTree& tree, int32_t leaf) {
  TDREDUCE_ASSIGN_OR_RETURN(const Alignment::Placement placement, alignment_->On(tree, leaf));
  if (known_whole_[placement.number]) return absl::OkStatus();
  known_whole_[placement.number] = true;
  return AreWhole(placement.tensor) ? absl::OkStatus() : FractionalWeightsError();
}

}  // namespace tdreduce
