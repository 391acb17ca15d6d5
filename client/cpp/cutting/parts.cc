#include "client/cpp/cutting/parts.h"

#include <algorithm>

#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {

bool Operand::Spans(size_t dim) const {
  return source != nullptr && HasDim(dims, dim) && source->shape()[OwnDim(dim)] != 1;
}

absl::StatusOr<Tensor> Operand::Read(const Box& box, Owners& owners) const {
  Box own = Box::Whole(source->shape());
  Shape shape(box.shape.size(), 1);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    // An empty range of a dim of size 1 is no repetition.
    if (box.shape[dim] == 0) shape[dim] = 0;
    if (!Spans(dim)) continue;
    own.start[OwnDim(dim)] = box.start[dim];
    own.shape[OwnDim(dim)] = shape[dim] = box.shape[dim];
  }
  TDREDUCE_ASSIGN_OR_RETURN(Tensor tensor, Gather(*source, own, owners));
  tensor.shape = std::move(shape);
  return tensor;
}

int64_t Part::bytes_per_element() const {
  int64_t bytes = 0;
  for (const Operand* operand : {&input, &mask, &weights}) {
    if (operand->source != nullptr) bytes += SizeOf(operand->source->dtype());
  }
  return bytes;
}

std::vector<Part> MakeParts(const InputTree& tree, const LazyValue& input,
                            const std::optional<LazyValue>& mask,
                            const std::optional<LazyValue>& weights, const Alignments& alignments,
                            bool* all_fit) {
  if (all_fit != nullptr) *all_fit = true;
  const auto place = [&](const std::optional<LazyValue>& operand, OperandRole role, int32_t node) {
    if (!operand) return Operand();
    const auto placement = alignments.at(static_cast<size_t>(role))->On(tree, node);
    if (placement.ok()) return Operand{operand->readers[placement->number], placement->dims};
    if (all_fit != nullptr) *all_fit = false;
    return Operand();
  };
  std::vector<Part> parts;
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (const Tensor* leaf = tree[node].tensor) {
      parts.push_back({node,
                       leaf->shape,
                       {input.readers[tree[node].leaf], FirstDims(leaf->shape.size())},
                       place(mask, OperandRole::kMask, node),
                       place(weights, OperandRole::kWeights, node)});
    }
  }
  return parts;
}

KeyPath PathOf(const InputTree& tree, int32_t node) {
  KeyPath path;
  for (; node > 0; node = tree[node].parent) path.emplace_back(tree[node].key);
  std::ranges::reverse(path);
  return path;
}

}  // namespace sdk
}  // namespace tdreduce
