#include "client/cpp/cutting/parts.h"

#include <algorithm>

#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// A tensor of no more dims than the batch size of `holder` is broadcast to that.
std::optional<Operand> Align(std::shared_ptr<Source> source, const TensorDict* holder,
                             const Shape& leaf) {
  const Shape& own = source->shape();
  const bool follows_batch = holder != nullptr && own.size() <= holder->batch_size.size();
  const size_t rank = follows_batch ? holder->batch_size.size() : leaf.size();
  if (own.size() > rank) return std::nullopt;
  const size_t first = rank - own.size();
  for (size_t dim = 0; dim < own.size(); ++dim) {
    if (own[dim] != 1 && own[dim] != leaf[first + dim]) return std::nullopt;
  }
  return Operand{std::move(source), first};
}

// Sets `role` in the parts that the tensors of `operand` serve. Returns whether all fit.
bool Assign(InputTree& tree, const LazyValue& operand, Operand Part::*role,
            std::vector<Part>& parts) {
  bool all_fit = true;
  const InputTree own(operand.layout);
  std::vector<std::optional<int32_t>> twins(own.size(), 0);  // The input's node of the same path.
  for (int32_t i = 0; i < own.size(); ++i) {
    if (i > 0) {
      const std::optional<int32_t> parent = twins[own[i].parent];
      twins[i] = parent ? tree.Child(*parent, own[i].key) : std::nullopt;
    }
    if (!twins[i] || (own[i].dict != nullptr && tree[*twins[i]].dict == nullptr)) all_fit = false;
    if (!twins[i] || own[i].dict != nullptr) continue;
    const int32_t top = *twins[i];
    const TensorDict* holder =
        tree[tree[top].dict != nullptr || top == 0 ? top : tree[top].parent].dict;
    for (int32_t node = top; node < tree[top].end; ++node) {
      if (tree[node].tensor == nullptr) continue;
      Part& part = parts[tree[node].leaf];
      const std::optional<Operand> aligned =
          Align(operand.sources[own[i].leaf], holder, part.shape);
      part.*role = aligned.value_or(Operand());
      all_fit = all_fit && aligned;
    }
  }
  return all_fit;
}

}  // namespace

bool Operand::Spans(size_t dim) const {
  return source != nullptr && dim >= first_dim && dim - first_dim < source->shape().size() &&
         source->shape()[dim - first_dim] != 1;
}

absl::StatusOr<Tensor> Operand::Read(const Box& box, Owners& owners) const {
  Box own = Box::Whole(source->shape());
  Shape shape(box.shape.size(), 1);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    // An empty range of a dim of size 1 is no repetition.
    if (box.shape[dim] == 0) shape[dim] = 0;
    if (!Spans(dim)) continue;
    own.start[dim - first_dim] = box.start[dim];
    own.shape[dim - first_dim] = shape[dim] = box.shape[dim];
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

std::vector<Part> MakeParts(InputTree& tree, const LazyValue& input,
                            const std::optional<LazyValue>& mask,
                            const std::optional<LazyValue>& weights, bool* all_fit) {
  std::vector<Part> parts;
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (const Tensor* leaf = tree[node].tensor) {
      parts.push_back({node, leaf->shape, {input.sources[tree[node].leaf]}});
    }
  }
  const bool mask_fits = !mask || Assign(tree, *mask, &Part::mask, parts);
  const bool weights_fit = !weights || Assign(tree, *weights, &Part::weights, parts);
  if (all_fit != nullptr) *all_fit = mask_fits && weights_fit;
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
