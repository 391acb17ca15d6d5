#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/input_tree.h"
#include "engine/plan/program.h"

namespace tdreduce {

// Appends a tensor to the program's inputs, and returns its number.
int32_t AddInput(const Tensor& tensor, Program& program);

// A mask or weights, matched up with the leaves of the input.
class Operand {
 public:
  enum Role : uint8_t { kMask, kWeights };

  // Checks the value, and adds its tensors to the program's inputs.
  static absl::StatusOr<Operand> Make(Role role, const std::optional<Value>& value, InputTree& tree,
                                      Program& program);

  bool present() const { return !covers_.empty(); }

  // Weights far from 1 are divided by 2 to this power, which brings the largest near 1. Otherwise
  // their total, or their products with the elements, could leave float64's range.
  int exponent() const;

  // An error if no tensor covers that leaf, or if the one that does has the wrong shape.
  absl::StatusOr<Broadcast> Over(const InputTree& tree, int32_t leaf) const;

  // The same tensor with the leaf's rank, and size 1 on the dims that it lacks. Over has succeeded.
  Tensor Aligned(const InputTree& tree, int32_t leaf) const;

 private:
  struct Cover {
    const Tensor* tensor = nullptr;
    int32_t input = -1;
    const TensorDict* batch = nullptr;  // The dict whose batch size a low-rank tensor follows.

    // By rank alone, so that the meaning never turns on two sizes that happen to be equal.
    bool follows_batch() const {
      return batch != nullptr && tensor->shape.size() <= batch->batch_size.size();
    }
  };

  absl::Status Assign(const Value& value, int32_t node, InputTree& tree, Program& program);
  const char* name() const { return role_ == kMask ? "mask" : "weights"; }

  Role role_ = kMask;
  double largest_ = 0;
  std::vector<Cover> covers_;  // By node.
};

}  // namespace tdreduce
