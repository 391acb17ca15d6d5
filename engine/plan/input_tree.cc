#include "engine/plan/input_tree.h"

#include <algorithm>

#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {

void InputTree::Append(const Value& value, std::string_view key, int32_t parent) {
  const auto self = static_cast<int32_t>(nodes_.size());
  nodes_.push_back({std::get_if<Tensor>(&value), std::get_if<TensorDict>(&value), key, parent});
  if (const TensorDict* dict = nodes_.back().dict) {
    for (const Entry& entry : dict->entries) Append(entry.value, entry.key, self);
  } else {
    nodes_.back().leaf = leaves_++;
  }
  nodes_[self].end = static_cast<int32_t>(nodes_.size());
}

std::optional<int32_t> InputTree::Child(int32_t parent, std::string_view key) {
  if (children_.empty()) {
    for (int32_t node = 1; node < size(); ++node) {
      children_[{nodes_[node].parent, nodes_[node].key}] = node;
    }
  }
  const auto child = children_.find(std::pair(parent, key));
  return child != children_.end() ? std::optional(child->second) : std::nullopt;
}

absl::StatusOr<int32_t> InputTree::Find(const KeyPath& path) {
  if (path.empty()) return Invalid("a key path is empty; expected at least one key");
  std::optional<int32_t> node = 0;
  for (const std::string& key : path) {
    node = Child(*node, key);
    if (!node) return Invalid(FormatPath(path), " is not in the input");
  }
  return *node;
}

absl::StatusOr<std::vector<int32_t>> InputTree::Twins(const char* name, InputTree& other,
                                                      const char* other_name) const {
  std::vector<int32_t> twins(size());
  for (int32_t node = 0; node < size(); ++node) {
    const std::optional<int32_t> twin =
        node == 0 ? 0 : other.Child(twins[nodes_[node].parent], nodes_[node].key);
    if (!twin) return Invalid(Describe(node), " is in ", name, " but not in ", other_name);
    if ((nodes_[node].dict == nullptr) != (other[*twin].dict == nullptr)) {
      return Invalid(Describe(node), " is a tensor on one side and a dict on the other");
    }
    twins[node] = *twin;
  }
  if (other.size() == size()) return twins;
  int32_t extra = 0;
  for (std::ranges::sort(twins); extra < size() && twins[extra] == extra;) ++extra;
  return Invalid(other.Describe(extra), " is in ", other_name, " but not in ", name);
}

absl::StatusOr<InputTree::Selection> InputTree::Subtrees(const std::vector<KeyPath>& paths) {
  Selection marked(nodes_.size());
  for (const KeyPath& path : paths) {
    TDREDUCE_ASSIGN_OR_RETURN(const int32_t node, Find(path));
    if (!marked[node]) std::fill(marked.begin() + node, marked.begin() + nodes_[node].end, true);
  }
  return marked;
}

absl::StatusOr<InputTree::Selection> InputTree::Select(const std::vector<KeyPath>& select,
                                                       const std::vector<KeyPath>& exclude) {
  Selection selected(nodes_.size(), true);
  if (!select.empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(selected, Subtrees(select));
    for (int32_t node = size() - 1; node > 0; --node) {
      if (selected[node]) selected[nodes_[node].parent] = true;
    }
  }
  if (!exclude.empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(const Selection excluded, Subtrees(exclude));
    for (int32_t node = 1; node < size(); ++node) {
      if (excluded[node]) selected[node] = false;
    }
  }
  return selected;
}

std::vector<KeyPath> InputTree::Present(const std::vector<KeyPath>& paths) {
  std::vector<KeyPath> present;
  for (const KeyPath& path : paths) {
    std::optional<int32_t> node = 0;
    for (auto key = path.begin(); node && key != path.end(); ++key) node = Child(*node, *key);
    if (node && !path.empty()) present.push_back(path);
  }
  return present;
}

InputTree::Selection InputTree::SelectPresent(const std::vector<KeyPath>& select,
                                              const std::vector<KeyPath>& exclude) {
  const std::vector<KeyPath> present = Present(select);
  if (present.empty() && !select.empty()) return Selection(size());
  return *Select(present, Present(exclude));
}

std::string InputTree::Describe(int32_t node) const {
  std::vector<std::string_view> path;
  for (; node > 0; node = nodes_[node].parent) path.push_back(nodes_[node].key);
  std::reverse(path.begin(), path.end());
  return FormatPath(path);
}

}  // namespace tdreduce
