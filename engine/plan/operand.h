#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/alignment.h"
#include "engine/plan/input_tree.h"
#include "engine/plan/program.h"
#include "engine/plan/weights.h"

namespace tdreduce {

inline InputBuffer BufferOf(const Tensor& tensor) {
  return {.data = static_cast<const std::byte*>(tensor.data),
          .dtype = tensor.dtype,
          .elements = tensor.elements(),
          .lazy = tensor.lazy,
          .shape = tensor.shape};
}

// Appends a tensor to the program's inputs, and returns its number.
int32_t AddInput(const Tensor& tensor, Program& program);

// A mask, weights or a reset, as inputs of a program.
class AlignedOperand {
 public:
  // Checks the value, and adds its tensors to the program's inputs. Tensors of the leaves' own rank
  // need no `use`.
  static absl::StatusOr<AlignedOperand> Make(OperandRole role, const std::optional<Value>& value,
                                             InputTree& tree, Program& program,
                                             const OperandUse& use = {});

  bool present() const { return alignment_.has_value(); }
  const WeightRange& range() const { return range_; }

  // How a step reads the operand over a leaf. An error if no tensor covers that leaf, or if the one
  // that does has the wrong shape. Weights are divided by 2^exponent.
  absl::StatusOr<Broadcast> Over(const InputTree& tree, int32_t leaf, int exponent = 0) const;

  // The tensor that covers the leaf, with the leaf's rank, and size 1 on the dims that it lacks.
  absl::StatusOr<Tensor> Aligned(const InputTree& tree, int32_t leaf) const;

  // Refuses weights of that leaf that are not whole numbers, for a reduction that
  // NeedsWholeWeights.
  absl::Status CheckWhole(const InputTree& tree, int32_t leaf);

 private:
  std::optional<Alignment> alignment_;
  int32_t first_input_ = 0;
  WeightRange range_;
  std::vector<bool> known_whole_;  // By tensor.
};

}  // namespace tdreduce
