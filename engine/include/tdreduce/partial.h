#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tdreduce/reduction.h"
#include "tdreduce/tensor.h"

// These types mirror the messages in proto/tdreduce/v1/partial.proto, which give the meaning of
// every value and field. Like all tensors, theirs are views.
namespace tdreduce {

inline constexpr int32_t kPartialVersion = 1;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// What one reduction has gathered from one leaf.
struct PartialState {
  std::string reduction;
  KeyPath leaf;
  StateKind kind = StateKind::kSum;
  std::vector<NamedTensor> tensors;
};

struct PartialSegments {
  Axes axis = LeafDims{{0}};
  int64_t num_segments = 0;
};

// Reductions of a piece of some input, which can be merged with those of other pieces.
struct Partial {
  int32_t version = kPartialVersion;
  std::vector<Reduction> reductions;
  Value input;  // The keys, shapes and dtypes of what was reduced, without elements.
  bool weighted = false;
  std::optional<PartialSegments> segments;
  std::vector<PartialState> states;
};

}  // namespace tdreduce
