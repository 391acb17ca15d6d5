#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// A validated input, flattened depth first so that nodes have numbers. The root is node 0.
class InputTree {
 public:
  struct Node {
    const Tensor* tensor = nullptr;  // Exactly one of these two is set.
    const TensorDict* dict = nullptr;
    std::string_view key;
    int32_t parent = -1;
    int32_t end = 0;    // One past the last node below this one.
    int32_t leaf = -1;  // Its place among the leaves, if it is one.
  };

  // For each node, whether it takes part. If one does, so do the dicts above it.
  using Selection = std::vector<bool>;

  // `root` must outlive the tree.
  explicit InputTree(const Value& root) { Append(root, {}, -1); }

  const Node& operator[](int32_t node) const { return nodes_[node]; }
  const Node& root() const { return nodes_.front(); }
  int32_t size() const { return root().end; }

  // The nodes at or below `select`, or all if it is empty, less those at or below `exclude`. A path
  // that is not in the input is an error.
  absl::StatusOr<Selection> Select(const std::vector<KeyPath>& select,
                                   const std::vector<KeyPath>& exclude);

  // As Select, but paths that are missing are passed over, since a piece of some input need not
  // have them all.
  Selection SelectPresent(const std::vector<KeyPath>& select, const std::vector<KeyPath>& exclude);

  std::optional<int32_t> Child(int32_t parent, std::string_view key);
  absl::StatusOr<int32_t> Find(const KeyPath& path);

  // For each node, the one with the same key path in `other`, which must have exactly the same
  // paths. The two names are for errors.
  absl::StatusOr<std::vector<int32_t>> Twins(const char* name, InputTree& other,
                                             const char* other_name) const;

  // A dict's batch size and dim names, without its entries.
  TensorDict EmptyDictLike(int32_t node) const {
    return {nodes_[node].dict->batch_size, nodes_[node].dict->dim_names};
  }

  // The node's key path, for error messages.
  std::string Describe(int32_t node) const;

 private:
  void Append(const Value& value, std::string_view key, int32_t parent);
  std::vector<KeyPath> Present(const std::vector<KeyPath>& paths);
  // The nodes at or below the paths.
  absl::StatusOr<Selection> Subtrees(const std::vector<KeyPath>& paths);

  std::vector<Node> nodes_;
  int32_t leaves_ = 0;
  // (parent, key) to node, filled on first use.
  absl::flat_hash_map<std::pair<int32_t, std::string_view>, int32_t> children_;
};

}  // namespace tdreduce
