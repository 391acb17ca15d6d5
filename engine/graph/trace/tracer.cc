#include "engine/graph/trace/tracer.h"

#include <utility>

#include "engine/graph/dataflow/folds.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"

namespace tdreduce::graph {
namespace {

// The memory of one entry of a symbol: the entry, its variable, its node in a tree, and the rules
// on the tape that refer to it.
constexpr int64_t kBytesPerEntry = sizeof(Entry) + 448;
constexpr int64_t kBytesPerDim = 32;

}  // namespace

absl::Status Tracer::Define(const std::string& name, Symbol&& symbol) {
  if (name.empty()) return Invalid("the name is empty");
  if (std::ssize(name) > kMaxKeyBytes) {
    return TooLarge("the name has ", name.size(), " bytes; the limit is ", kMaxKeyBytes);
  }
  if (!names_.try_emplace(name, std::move(symbol)).second) {
    return Invalid("an input or an earlier node has the same name");
  }
  return meter_.Charge(kBytesPerEntry + std::ssize(name));
}

absl::StatusOr<Tracer::Definition*> Tracer::Find(const std::string& name, const char* role) {
  if (name.empty()) return Invalid(role, " is missing; expected a name");
  const auto known = names_.find(name);
  if (known != names_.end()) return &known->second;
  return Invalid(role, " ", Quote(name), " is not the name of an input or of an earlier node");
}

absl::Status Tracer::ChargeCopy(const InputTree& tree, int32_t top) {
  entries_used_ += tree[top].end - top;
  if (entries_used_ > kMaxResultEntries) {
    return TooLarge("nodes times entries are over the limit of ", kMaxResultEntries);
  }
  int64_t bytes = 0;
  for (int32_t node = top; node < tree[top].end; ++node) {
    const TensorDict* dict = tree[node].dict;
    const Shape& shape = dict != nullptr ? dict->batch_size : tree[node].tensor->shape;
    bytes += kBytesPerEntry + std::ssize(tree[node].key) + kBytesPerDim * std::ssize(shape);
    if (dict == nullptr) continue;
    for (const std::string& dim_name : dict->dim_names) bytes += std::ssize(dim_name);
  }
  return meter_.Charge(bytes);
}

absl::StatusOr<const Symbol*> Tracer::Use(const std::string& name, const char* role) {
  TDREDUCE_ASSIGN_OR_RETURN(const Definition* definition, Find(name, role));
  TDREDUCE_RETURN_IF_ERROR(ChargeCopy(definition->tree, 0));
  return &definition->symbol;
}

absl::StatusOr<Symbol> Tracer::UsePart(const std::string& name, const KeyPath& path) {
  TDREDUCE_ASSIGN_OR_RETURN(Definition* const definition, Find(name, "the input"));
  InputTree& tree = definition->tree;
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t top, tree.Find(path));
  TDREDUCE_RETURN_IF_ERROR(ChargeCopy(tree, top));
  Symbol part{tree[top].dict != nullptr ? Value(*tree[top].dict) : Value(*tree[top].tensor)};
  for (int32_t node = top; node < tree[top].end; ++node) {
    if (tree[node].leaf >= 0) part.leaves.push_back(definition->symbol.leaves[tree[node].leaf]);
  }
  return part;
}

void Tracer::Enter(const std::string& name) { node_ = "node " + Quote(name); }

absl::Status Tracer::AtNode(const absl::Status& error) const { return Within(node_, error); }

void Tracer::FailWhere(Expr wrong, const absl::Status& error) {
  if (wrong.elements() > 0) deferred_checks_.push_back({Not(AnyOf(wrong)), AtNode(error)});
}

}  // namespace tdreduce::graph
