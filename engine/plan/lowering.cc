#include "engine/plan/lowering.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// Many reductions of many leaves multiply, so a small request could otherwise ask for a huge plan.
class ResultBudget {
 public:
  absl::Status Spend(int64_t entries, int64_t key_bytes) {
    entries_ += entries;
    key_bytes_ += key_bytes;
    if (entries_ > kMaxResultEntries) {
      return TooLarge("reductions times entries are over the limit of ", kMaxResultEntries);
    }
    if (key_bytes_ > kMaxResultKeyBytes) {
      return TooLarge("the results' keys and lists of quantiles are over the limit of ",
                      kMaxResultKeyBytes, " bytes");
    }
    return absl::OkStatus();
  }

 private:
  int64_t entries_ = 0;
  int64_t key_bytes_ = 0;
};

absl::Status Charge(const Reduction& reduction, const InputTree& tree,
                    const InputTree::Selection& selection, ResultBudget& budget) {
  int64_t entries = 0;
  size_t key_bytes = 0;
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (!selection[node]) continue;
    ++entries;
    key_bytes += reduction.key_prefix.size() + tree[node].key.size() + reduction.key_suffix.size();
    if (tree[node].dict == nullptr) continue;
    for (const std::string& name : tree[node].dict->dim_names) {
      key_bytes += sizeof(name) + name.size();
    }
  }
  const bool keyless = reduction.across_leaves && reduction.group_depth == 0;
  // Every leaf's step holds its own list of quantiles.
  key_bytes += entries * reduction.quantiles.size() * sizeof(double);
  return budget.Spend(entries, keyless ? 0 : static_cast<int64_t>(key_bytes));
}

absl::Status CheckKeyOptions(const Reduction& reduction, bool input_is_dict) {
  const bool renames = !reduction.key_prefix.empty() || !reduction.key_suffix.empty();
  if (!input_is_dict && (renames || reduction.group_depth != 0 || !reduction.select.empty() ||
                         !reduction.exclude.empty())) {
    return Invalid("options about keys need a dict, but the input is a tensor");
  }
  if (renames && reduction.across_leaves && reduction.group_depth == 0) {
    return Invalid("a key prefix or suffix does not apply across leaves: the result has no keys");
  }
  for (const std::string* text : {&reduction.name, &reduction.key_prefix, &reduction.key_suffix,
                                  &reduction.group_separator}) {
    if (std::ssize(*text) > kMaxKeyBytes) {
      return TooLarge(Quote(*text), " has ", text->size(), " bytes; the limit is ", kMaxKeyBytes);
    }
  }
  const auto* scope = std::get_if<Scope>(&reduction.axes);
  if (reduction.keepdim && scope != nullptr && *scope == Scope::kFeature) {
    return Invalid("keepdim is not allowed with the scope \"feature\"");
  }
  return absl::OkStatus();
}

}  // namespace

void Plan::BindResults(const std::byte* output_block) {
  auto output = program.outputs.begin();
  for (Result& result : results) {
    ForEachLeaf(result.value, [&](Tensor& leaf) { leaf.data = output_block + (output++)->offset; });
  }
}

std::string Lowering::Renamed(std::string_view key) const {
  return std::string(reduction.key_prefix).append(key).append(reduction.key_suffix);
}

absl::StatusOr<Value> Lowering::MapLeaves(
    int32_t node, absl::FunctionRef<TensorDict(int32_t)> dict_at,
    absl::FunctionRef<absl::StatusOr<Tensor>(int32_t)> leaf_at) const {
  if (tree[node].tensor != nullptr) {
    absl::StatusOr<Tensor> leaf = leaf_at(node);
    if (leaf.ok()) return *std::move(leaf);
    return node == 0 ? leaf.status() : Within(tree.Describe(node), leaf.status());
  }
  TensorDict dict = dict_at(node);
  if (reduction.select.empty() && reduction.exclude.empty()) {
    dict.entries.reserve(tree[node].dict->entries.size());
  }
  for (int32_t child = node + 1; child < tree[node].end; child = tree[child].end) {
    if (!selection[child]) continue;
    TDREDUCE_ASSIGN_OR_RETURN(Value value, MapLeaves(child, dict_at, leaf_at));
    dict.entries.push_back({Renamed(tree[child].key), std::move(value)});
  }
  return dict;
}

absl::StatusOr<Plan> PlanEach(const Value& input, std::span<const Reduction> reductions,
                              const Weighting& weighting,
                              absl::FunctionRef<absl::StatusOr<Value>(const Lowering&)> lower) {
  if (reductions.empty()) return Invalid("the request has no reductions; expected at least one");
  if (std::ssize(reductions) > kMaxReductions) {
    return TooLarge("the request has ", reductions.size(), " reductions; the limit is ",
                    kMaxReductions);
  }
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  InputTree tree(input);
  ProgramBuilder builder(tree);
  TDREDUCE_RETURN_IF_ERROR(builder.SetWeighting(weighting));
  ResultBudget budget;
  const auto check_and_lower = [&](const Reduction& reduction) -> absl::StatusOr<Value> {
    TDREDUCE_RETURN_IF_ERROR(CheckOptions(reduction, builder.has_weights()));
    TDREDUCE_RETURN_IF_ERROR(CheckKeyOptions(reduction, tree.root().dict != nullptr));
    TDREDUCE_ASSIGN_OR_RETURN(const InputTree::Selection selection,
                              tree.Select(reduction.select, reduction.exclude));
    TDREDUCE_RETURN_IF_ERROR(Charge(reduction, tree, selection, budget));
    return lower({reduction, tree, selection, builder});
  };

  absl::flat_hash_set<std::string> names;
  std::vector<Result> results;
  for (const Reduction& reduction : reductions) {
    std::string name = reduction.name.empty() ? OpName(reduction.op) : reduction.name;
    if (!names.insert(name).second) {
      return Invalid("two reductions are named ", Quote(name), "; give each its own name");
    }
    absl::StatusOr<Value> value = check_and_lower(reduction);
    if (!value.ok()) return Within("reduction " + Quote(name), value.status());
    results.push_back({std::move(name), *std::move(value)});
  }
  return Plan{std::move(builder).Build(), std::move(results)};
}

}  // namespace tdreduce
