#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/plan/axes.h"
#include "engine/plan/input_tree.h"
#include "engine/plan/plan.h"
#include "engine/plan/program_builder.h"
#include "engine/plan/recipe.h"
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
      return TooLarge("the results' keys are over the limit of ", kMaxResultKeyBytes, " bytes");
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
  return budget.Spend(entries, reduction.across_leaves ? 0 : static_cast<int64_t>(key_bytes));
}

absl::Status CheckKeyOptions(const Reduction& reduction, bool input_is_dict) {
  const bool renames = !reduction.key_prefix.empty() || !reduction.key_suffix.empty();
  if (!input_is_dict && (renames || !reduction.select.empty() || !reduction.exclude.empty())) {
    return Invalid("options about keys need a dict, but the input is a tensor");
  }
  if (renames && reduction.across_leaves) {
    return Invalid("a key prefix or suffix does not apply across leaves: the result has no keys");
  }
  for (const std::string* text : {&reduction.name, &reduction.key_prefix, &reduction.key_suffix}) {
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

// Lowers one reduction: adds its steps to the program and lays out its result.
struct Lowering {
  const Reduction& reduction;
  const InputTree& tree;
  const InputTree::Selection& selection;
  const ResolvedAxes& axes;
  ProgramBuilder& builder;

  // The result that stands where `node` stood.
  absl::StatusOr<Value> LeafByLeaf(int32_t node) const {
    if (tree[node].tensor != nullptr) {
      absl::StatusOr<Value> leaf = Together({{node, DimsOf(node)}}, reduction.keepdim);
      return leaf.ok() ? std::move(leaf) : Within(tree.Describe(node), leaf.status());
    }
    TensorDict dict = axes.ReducedDict(tree, node, reduction.keepdim);
    if (reduction.select.empty()) dict.entries.reserve(tree[node].dict->entries.size());
    for (int32_t child = node + 1; child < tree[node].end; child = tree[child].end) {
      if (!selection[child]) continue;
      TDREDUCE_ASSIGN_OR_RETURN(Value value, LeafByLeaf(child));
      std::string key = reduction.key_prefix;
      key.append(tree[child].key).append(reduction.key_suffix);
      dict.entries.push_back({std::move(key), std::move(value)});
    }
    return dict;
  }

  // One tensor for all selected leaves.
  absl::StatusOr<Value> AcrossLeaves() const {
    ProgramBuilder::Feeds feeds;
    for (int32_t node = 0; node < tree.size(); ++node) {
      if (selection[node] && tree[node].tensor != nullptr) feeds.emplace_back(node, DimsOf(node));
    }
    if (feeds.empty()) {
      if (reduction.op != Op::kAll && reduction.op != Op::kAny) {
        return Invalid("there is no leaf to reduce across");
      }
      TDREDUCE_ASSIGN_OR_RETURN(const Recipe recipe, MakeRecipe(reduction, DType::kBool));
      TDREDUCE_RETURN_IF_ERROR(builder.AddReduce(feeds, recipe, 1));
      return Tensor{recipe.dtype};
    }
    // Over every dim, leaves of any ranks go together, so there are no dims to keep.
    const auto* scope = std::get_if<Scope>(&reduction.axes);
    const bool any_ranks = scope != nullptr && *scope == Scope::kAll && tree.root().dict != nullptr;
    return Together(feeds, reduction.keepdim && !any_ranks);
  }

  DimSet DimsOf(int32_t leaf) const {
    return axes.reduced(leaf) & FirstDims(tree[leaf].tensor->shape.size());
  }

  absl::StatusOr<Value> Together(const ProgramBuilder::Feeds& feeds, bool keepdim) const {
    const auto [first_node, first_dims] = feeds.front();
    const Tensor& first = *tree[first_node].tensor;
    Tensor result{first.dtype, ReducedShape(first.shape, first_dims, keepdim)};
    bool has_samples = false;
    for (const auto& [node, dims] : feeds) {
      const Tensor& leaf = *tree[node].tensor;
      if (node != first_node && ReducedShape(leaf.shape, dims, keepdim) != result.shape) {
        return Invalid(tree.Describe(node), " of shape ", FormatShape(leaf.shape),
                       " cannot be reduced together with ", tree.Describe(first_node), " of shape ",
                       FormatShape(first.shape), ": the dims that are kept differ");
      }
      result.dtype = Promote(result.dtype, leaf.dtype);
      has_samples = has_samples || leaf.elements() > 0 ||
                    std::ranges::count(DropDims(leaf.shape, ~dims), 0) == 0;
    }
    TDREDUCE_ASSIGN_OR_RETURN(const Recipe recipe, MakeRecipe(reduction, result.dtype));
    if (recipe.needs_samples && !has_samples) {
      return Invalid(OpName(reduction.op), " has no value over a dim of size 0, as in shape ",
                     FormatShape(first.shape));
    }
    result.dtype = recipe.dtype;
    TDREDUCE_RETURN_IF_ERROR(builder.AddReduce(feeds, recipe, result.elements()));
    return result;
  }
};

absl::StatusOr<Value> Lower(const Reduction& reduction, InputTree& tree, ResultBudget& budget,
                            ProgramBuilder& builder) {
  TDREDUCE_RETURN_IF_ERROR(CheckOptions(reduction));
  TDREDUCE_RETURN_IF_ERROR(CheckKeyOptions(reduction, tree.root().dict != nullptr));
  TDREDUCE_ASSIGN_OR_RETURN(const InputTree::Selection selection,
                            tree.Select(reduction.select, reduction.exclude));
  TDREDUCE_RETURN_IF_ERROR(Charge(reduction, tree, selection, budget));
  TDREDUCE_ASSIGN_OR_RETURN(
      const ResolvedAxes axes,
      ResolvedAxes::Make(reduction.axes, tree, selection, reduction.across_leaves));
  const Lowering lowering{reduction, tree, selection, axes, builder};
  return reduction.across_leaves ? lowering.AcrossLeaves() : lowering.LeafByLeaf(0);
}

}  // namespace

void Plan::BindResults(const std::byte* output_block) {
  auto output = program.outputs.begin();
  for (Result& result : results) {
    ForEachLeaf(result.value, [&](Tensor& leaf) { leaf.data = output_block + (output++)->offset; });
  }
}

absl::StatusOr<Plan> PlanReduce(const Value& input, std::span<const Reduction> reductions) {
  if (reductions.empty()) return Invalid("the request has no reductions; expected at least one");
  if (std::ssize(reductions) > kMaxReductions) {
    return TooLarge("the request has ", reductions.size(), " reductions; the limit is ",
                    kMaxReductions);
  }
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  InputTree tree(input);
  ProgramBuilder builder(tree);
  ResultBudget budget;
  absl::flat_hash_set<std::string> names;
  std::vector<Result> results;
  for (const Reduction& reduction : reductions) {
    std::string name = reduction.name.empty() ? OpName(reduction.op) : reduction.name;
    if (!names.insert(name).second) {
      return Invalid("two reductions are named ", Quote(name), "; give each its own name");
    }
    absl::StatusOr<Value> value = Lower(reduction, tree, budget, builder);
    if (!value.ok()) return Within("reduction " + Quote(name), value.status());
    results.push_back({std::move(name), *std::move(value)});
  }
  return Plan{std::move(builder).Build(), std::move(results)};
}

}  // namespace tdreduce
