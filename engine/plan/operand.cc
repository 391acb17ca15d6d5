#include "engine/plan/operand.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "engine/stats/compensated.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// The largest weight, or NaN if one is negative or NaN. Independent lanes let it be vectorised.
template <class T>
double LargestWeight(const T* weights, int64_t count) {
  using Wide = decltype(Widen(T{}));
  constexpr int64_t kLanes = 16;
  Wide most[kLanes] = {};
  int32_t wrong[kLanes] = {};
  const auto add = [&](int64_t lane, Wide weight) {
    most[lane] = weight > most[lane] ? weight : most[lane];
    if constexpr (std::is_signed_v<Wide>) wrong[lane] |= weight >= 0 ? 0 : -1;
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < kLanes; ++lane) add(lane, Widen(weights[i + lane]));
  }
  for (; i < count; ++i) add(0, Widen(weights[i]));
  return std::ranges::min(wrong) != 0 ? kNaN : static_cast<double>(std::ranges::max(most));
}

// Also raises `largest` to the largest weight.
absl::Status CheckWeights(const Tensor& weights, double& largest) {
  if (weights.data == nullptr) return absl::OkStatus();
  const double own = VisitDType(weights.dtype, [&]<class T>(T) {
    return LargestWeight(static_cast<const T*>(weights.data), weights.elements());
  });
  if (IsFinite(own)) {
    largest = std::max(largest, own);
    return absl::OkStatus();
  }
  const auto valid = [](double weight) { return weight >= 0 && weight < kInfinity; };
  int64_t bad = 0;
  while (valid(LoadElement<double>(weights.dtype, weights.data, bad))) ++bad;
  return Invalid("the weight at ", FormatPosition(weights.shape, bad), " is ",
                 LoadElement<double>(weights.dtype, weights.data, bad),
                 "; expected a finite number that is not negative");
}

// Lines `own` up with the first `aligned_rank` dims of `target`, from the right.
std::optional<Runs> BroadcastRuns(const Shape& own, const Shape& target, size_t aligned_rank) {
  if (own.size() > aligned_rank) return std::nullopt;
  const size_t first = aligned_rank - own.size();
  Runs runs;
  int64_t own_stride = 1;
  for (size_t dim = target.size(); dim-- > 0;) {
    const int64_t size = dim >= first && dim < aligned_rank ? own[dim - first] : 1;
    if (size != 1 && size != target[dim]) return std::nullopt;
    if (target[dim] == 1) continue;
    const bool repeats = size == 1;
    if (runs.empty() || (runs.back().stride == 0) != repeats) {
      runs.push_back({1, repeats ? 0 : own_stride});
    }
    runs.back().size *= target[dim];
    own_stride *= size;
  }
  std::reverse(runs.begin(), runs.end());
  return runs;
}

}  // namespace

int32_t AddInput(const Tensor& tensor, Program& program) {
  program.inputs.push_back(
      {static_cast<const std::byte*>(tensor.data), tensor.dtype, tensor.elements()});
  program.input_bytes += tensor.bytes();
  return static_cast<int32_t>(program.inputs.size() - 1);
}

absl::StatusOr<Operand> Operand::Make(Role role, const std::optional<Value>& value, InputTree& tree,
                                      Program& program) {
  Operand operand;
  if (!value) return operand;
  operand.role_ = role;
  operand.covers_.resize(tree.size());
  absl::Status status = ValidateValue(*value);
  if (status.ok()) status = operand.Assign(*value, 0, tree, program);
  if (!status.ok()) return Within(operand.name(), status);
  return operand;
}

absl::Status Operand::Assign(const Value& value, int32_t node, InputTree& tree, Program& program) {
  if (const auto* dict = std::get_if<TensorDict>(&value)) {
    if (tree[node].dict == nullptr) {
      return Invalid("got a dict for ", tree.Describe(node), ", which is a tensor");
    }
    for (const Entry& entry : dict->entries) {
      const std::optional<int32_t> child = tree.Child(node, entry.key);
      if (!child) return Invalid(tree.Describe(node), " has no key ", Quote(entry.key));
      TDREDUCE_RETURN_IF_ERROR(Assign(entry.value, *child, tree, program));
    }
    return absl::OkStatus();
  }
  const auto& tensor = std::get<Tensor>(value);
  absl::Status status = role_ == kWeights ? CheckWeights(tensor, largest_) : absl::OkStatus();
  if (role_ == kMask && tensor.dtype != DType::kBool) {
    status = Invalid("the dtype is ", DTypeName(tensor.dtype), "; expected bool");
  }
  if (!status.ok()) return node == 0 ? status : Within(tree.Describe(node), status);
  const int32_t holder = tree[node].dict != nullptr || node == 0 ? node : tree[node].parent;
  std::fill(covers_.begin() + node, covers_.begin() + tree[node].end,
            Cover{&tensor, AddInput(tensor, program), tree[holder].dict});
  return absl::OkStatus();
}

int Operand::exponent() const {
  if (largest_ == 0 || (largest_ > 0x1p-30 && largest_ < 0x1p30)) return 0;
  return std::clamp(std::ilogb(largest_), -1000, 1000);
}

absl::StatusOr<Broadcast> Operand::Over(const InputTree& tree, int32_t leaf) const {
  if (!present()) return Broadcast{};
  const Cover& cover = covers_[leaf];
  if (cover.tensor == nullptr) return Invalid("the ", name(), " dict has no entry for it");
  const Shape& own = cover.tensor->shape;
  const Shape& shape = tree[leaf].tensor->shape;
  const bool follows_batch = cover.follows_batch();
  const Shape& aligned = follows_batch ? cover.batch->batch_size : shape;
  std::optional<Runs> runs = BroadcastRuns(own, shape, aligned.size());
  if (runs) return Broadcast{cover.input, *std::move(runs), Scaled(1.0, -exponent())};
  return Invalid(name(), " of shape ", FormatShape(own), " cannot be broadcast to the ",
                 follows_batch ? "batch size " : "shape ", FormatShape(aligned));
}

Tensor Operand::Aligned(const InputTree& tree, int32_t leaf) const {
  const Cover& cover = covers_[leaf];
  const size_t rank = tree[leaf].tensor->shape.size();
  const size_t end = cover.follows_batch() ? cover.batch->batch_size.size() : rank;
  Tensor aligned{cover.tensor->dtype, Shape(rank, 1), cover.tensor->data};
  std::ranges::copy_backward(cover.tensor->shape, aligned.shape.begin() + end);
  return aligned;
}

}  // namespace tdreduce
