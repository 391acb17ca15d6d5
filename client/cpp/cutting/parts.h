#pragma once

#include <bit>
#include <memory>
#include <optional>
#include <vector>

#include "engine/formats/tensor_reader.h"
#include "engine/plan/alignment.h"
#include "engine/plan/input_tree.h"

namespace tdreduce {
inline namespace sdk {
using namespace formats;

// A tensor that is broadcast to a leaf.
struct Operand {
  std::shared_ptr<TensorReader> source;  // Null if there is none.
  DimSet dims = 0;                       // Those of the leaf that its own stand for.

  // Its elements for a box of the leaf: a tensor of the box's rank, with size 1 where it repeats.
  absl::StatusOr<Tensor> Read(const Box& box, Owners& owners) const;
  // Whether it differs along this dim of the leaf.
  bool Spans(size_t dim) const;
  // Its own dim for one of `dims`.
  size_t OwnDim(size_t dim) const { return std::popcount(dims & FirstDims(dim)); }
};

// A leaf of the input, with its mask and weights.
struct Part {
  int32_t node = 0;
  Shape shape;  // The leaf's, perhaps with further dims of size 1 at the end.
  Operand input;
  Operand mask;
  Operand weights;

  // At most, to send one element.
  int64_t bytes_per_element() const;
};

// A part for each leaf of `tree`, which is that of `input`. `alignments` are those of the mask and
// the weights. One that does not fit a leaf is left out of it, and then `*all_fit` becomes false.
std::vector<Part> MakeParts(const InputTree& tree, const LazyValue& input,
                            const std::optional<LazyValue>& mask,
                            const std::optional<LazyValue>& weights, const Alignments& alignments,
                            bool* all_fit = nullptr);

KeyPath PathOf(const InputTree& tree, int32_t node);

}  // namespace sdk
}  // namespace tdreduce
