#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/plan/input_tree.h"
#include "engine/support/reserve.h"
#include "engine/tensor/layout.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// The keys, dtypes and shapes of an input that is put together from pieces. Nodes are numbered in
// the order of their first coming, so the root is node 0.
class JoinedInput {
 public:
  // How the pieces of one node add up.
  struct Seam {
    int64_t dim = -1;  // Sizes along it are added; -1 for none.
    DimSet loose = 0;  // Sizes may differ on these other dims, and the largest counts.
    // Set for a leaf whose first sizes are taken from its dict's batch size at the end, and do not
    // decide it: with segments, a leaf that no reduction selects.
    bool follows = false;
  };

  struct Node {
    std::string key;
    int32_t parent = -1;
    std::optional<DType> dtype;  // Unset for a dict.
    Shape shape;                 // So far. For a dict, its batch size.
    std::vector<std::string> dim_names;
    std::vector<int32_t> children;
    Seam seam;
    int64_t pieces = 0;
  };

  // The whole input, without elements.
  struct Outline {
    Value value;
    std::vector<int32_t> leaves;  // Their nodes, in order.
  };

  int32_t size() const { return static_cast<int32_t>(nodes_.size()); }
  const Node& operator[](int32_t node) const { return nodes_[node]; }
  std::optional<int32_t> Find(const KeyPath& path) const;
  KeyPath PathOf(int32_t node) const;

  // Returns our node for each of the piece's, adding those that are new. Sizes are left to Extend.
  absl::StatusOr<std::vector<int32_t>> Match(const InputTree& piece, const Reserve& reserve);

  void SetSeam(int32_t node, const Seam& seam) { nodes_[node].seam = seam; }

  // Adds a piece to a node, and returns where it begins along the seam.
  absl::StatusOr<int64_t> Extend(int32_t node, const Shape& shape);

  // The input as joined so far. An error if leaves of one dict have ended with different sizes on
  // its batch dims.
  absl::StatusOr<Outline> Build() const;

 private:
  // The first leaf at or below the node that does not follow, or -1.
  int32_t Leader(int32_t node) const;
  absl::StatusOr<Value> Build(int32_t node, const Shape& outer_batch,
                              std::vector<int32_t>& leaves) const;

  // A deque, so that nodes never move: `children_` has views of their keys.
  std::deque<Node> nodes_;
  absl::flat_hash_map<std::pair<int32_t, std::string_view>, int32_t> children_;
};

}  // namespace tdreduce
