#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/plan/input_tree.h"
#include "engine/support/status.h"
#include "engine/tensor/layout.h"
#include "tdreduce/reduction.h"

// The rule for where a mask, weights or a reset lie on each leaf, as docs/api.md states it. Here
// each of the three is an operand, and a layout is the set of a leaf's dims that it lies along.
namespace tdreduce {

enum class OperandRole : uint8_t { kMask, kWeights, kReset };

constexpr const char* NameOf(OperandRole role) {
  return std::array{"mask", "weights", "reset"}.at(static_cast<size_t>(role));
}

// A list of layouts. Each is the set of a leaf's dims that an operand's dims stand for, in order.
using OperandDims = absl::InlinedVector<DimSet, 2>;

// The layouts that earlier chunks of a stream gave to each leaf.
class LayoutHistory {
 public:
  // For each node of the chunk, the layouts so far of its key path, for the caller to update. The
  // pointers stay valid until the next call. The role is not kReset, which no stream takes.
  std::vector<OperandDims*> Of(const InputTree& chunk, OperandRole role);

  // An estimate of the memory that it takes.
  int64_t bytes() const { return bytes_; }

 private:
  absl::flat_hash_map<std::pair<int32_t, std::string>, int32_t> children_;
  std::vector<std::array<OperandDims, 2>> layouts_;
  int64_t bytes_ = 0;
};

// What a call does with its input, as far as that decides a layout.
struct OperandUse {
  std::span<const Reduction> reductions;
  const Axes* segment_axis = nullptr;
  LayoutHistory* history = nullptr;  // Set only for a stream's chunk. It is read and added to.
};

// Refuses a reset that the call has no use for. It is inline for the SDK, which has no planner.
inline absl::Status CheckReset(const Weighting& weighting, const OperandUse& use) {
  if (!weighting.reset) return absl::OkStatus();
  for (const Reduction& reduction : use.reductions) {
    if (use.segment_axis == nullptr && Takes(reduction.op, OpInfo::kReset)) return absl::OkStatus();
  }
  return Invalid("reset applies only to ", OpsThatTake(OpInfo::kReset));
}

// A mask, weights or a reset, matched up with the leaves of an input. It reads no elements.
class Alignment {
 public:
  // One tensor of the operand, on one leaf.
  struct Placement {
    int32_t number = 0;  // Among the operand's leaves.
    DimSet dims = 0;
    Tensor tensor;  // With the leaf's rank, and size 1 on the dims that it lacks.
  };

  // The operand and the tree's input have passed ValidateValue, and must outlive the result. A
  // reduction with bad axes or keys is no error here: the planner reports it.
  static absl::StatusOr<Alignment> Make(OperandRole role, const Value& operand, InputTree& tree,
                                        const OperandUse& use);

  // Where the operand lies on a leaf. An error if no tensor covers the leaf, or if that tensor fits
  // it in no way or in several that differ.
  absl::StatusOr<Placement> On(const InputTree& tree, int32_t node) const;

  // For a tensor of lower rank on a leaf that the call uses, its layouts; otherwise none. Where On
  // succeeds, they all mean the same.
  const OperandDims& layouts(int32_t node) const { return covers_[node].layouts; }
  // Whether broadcasting from the last dim would put the tensor elsewhere than On does.
  bool DiffersFromBroadcasting(int32_t node) const;

 private:
  // The operand's tensor that serves one leaf, and the ways in which it may lie there.
  struct Cover {
    const Tensor* tensor = nullptr;
    int32_t number = 0;
    // The tensor is matched with this many of the leaf's first dims: the batch size, or all.
    uint8_t rank = 0;
    bool follows_batch = false;
    bool follows_history = false;
    bool out_of_order = false;  // Its dims may follow the axes in another order than the leaf's.
    OperandDims layouts;

    bool has_lower_rank() const {
      return tensor != nullptr && !tensor->shape.empty() && tensor->shape.size() < rank;
    }
  };

  absl::Status Assign(const Value& operand, int32_t node, InputTree& tree);
  void ChooseLayouts(InputTree& tree, const OperandUse& use);
  absl::Status Misfit(const Cover& cover, const Shape& leaf) const;

  OperandRole role_ = OperandRole::kMask;
  int32_t tensors_ = 0;
  std::vector<Cover> covers_;  // By node.
};

// Indexed by OperandRole. Those that the request lacks are empty.
using Alignments = std::array<std::optional<Alignment>, 3>;

// Aligns all operands, for a caller that wants the layouts without a plan. It refuses a value that
// is not valid, and a tensor of lower rank that lies on some leaf in several ways.
absl::StatusOr<Alignments> AlignWeighting(InputTree& tree, const Weighting& weighting,
                                          const OperandUse& use);

}  // namespace tdreduce
