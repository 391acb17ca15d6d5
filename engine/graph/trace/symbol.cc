#include "engine/graph/trace/symbol.h"

#include <algorithm>
#include <utility>

#include "engine/plan/input_tree.h"
#include "engine/support/status.h"

namespace tdreduce::graph {
namespace {

void SetBatchSizes(Value& leafless, const Shape& size) {
  auto& dict = std::get<TensorDict>(leafless);
  dict.batch_size = size;
  dict.dim_names.clear();
  for (Entry& entry : dict.entries) SetBatchSizes(entry.value, size);
}

// Returns the value's shape or batch size. A dict without leaves gives null: it follows its parent.
const Shape* FitBatchSizes(Value& value) {
  auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return &std::get<Tensor>(value).shape;
  std::optional<Shape> fitted;
  std::vector<Value*> leafless;
  for (Entry& entry : dict->entries) {
    const Shape* shape = FitBatchSizes(entry.value);
    if (shape == nullptr) {
      leafless.push_back(&entry.value);
    } else if (fitted) {
      fitted->erase(std::ranges::mismatch(*fitted, *shape).in1, fitted->end());
    } else {
      fitted.emplace(shape->begin(),
                     shape->begin() + std::min(shape->size(), dict->batch_size.size()));
    }
  }
  if (!fitted) return nullptr;
  if (*fitted == dict->batch_size) return &dict->batch_size;
  for (Value* nested : leafless) SetBatchSizes(*nested, *fitted);
  const auto same_dim = [](int64_t before, int64_t after) {
    return before == after || before == 1;
  };
  if (!std::ranges::equal(dict->batch_size, *fitted, same_dim)) dict->dim_names.clear();
  return &(dict->batch_size = *fitted);
}

}  // namespace

absl::StatusOr<Symbol> ChangeLeaves(const Symbol& symbol,
                                    absl::FunctionRef<absl::Status(Tensor&, Variable&)> change) {
  Symbol result = symbol;
  absl::Status status;
  int32_t leaf = -1;
  ForEachLeaf(result.value, [&](Tensor& tensor) {
    if (!status.ok()) return;
    Variable& variable = result.leaves[++leaf];
    const std::pair before(variable.value.id(), tensor.dtype);
    status = change(tensor, variable);
    if (std::pair(variable.value.id(), tensor.dtype) != before) {
      tensor.data = nullptr;
      tensor.lazy = nullptr;
    }
  });
  if (status.ok()) {
    FitBatchSizes(result.value);
    return result;
  }
  const InputTree tree(symbol.value);
  int32_t node = 0;
  while (tree[node].leaf != leaf) ++node;
  return node == 0 ? status : Within(tree.Describe(node), status);
}

absl::StatusOr<std::vector<Leaf>> LeavesLike(const Symbol& symbol, const char* name,
                                             const Symbol& other, const char* other_name) {
  const InputTree tree(symbol.value);
  InputTree other_tree(other.value);
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<int32_t> twins,
                            tree.Twins(name, other_tree, other_name));
  std::vector<Leaf> leaves;
  leaves.reserve(other.leaves.size());
  for (const int32_t twin : twins) {
    const InputTree::Node& node = other_tree[twin];
    if (node.tensor == nullptr) continue;
    leaves.push_back({node.tensor, other.leaves[node.leaf],
                      twin == 0 ? 0 : other_tree[node.parent].dict->batch_size.size()});
  }
  return leaves;
}

}  // namespace tdreduce::graph
