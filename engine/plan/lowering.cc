#include "engine/plan/lowering.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// The largest kind of step. A segment step counts with a Routing, since each leaf of a scatter may
// have its own.
constexpr size_t kBytesPerStep =
    std::max({sizeof(ReduceStep), sizeof(SegmentStep) + sizeof(Routing), sizeof(SelectStep),
              sizeof(NormalizeStep), sizeof(ScanStep), sizeof(WideReduction)});
// A result entry with its output and step, in vectors that may be half empty, and a backend's task.
constexpr int64_t kBytesPerResultEntry =
    sizeof(Entry) + 2 * (sizeof(OutputBuffer) + kBytesPerStep) + 128;
// With `across_leaves` a leaf only adds a source to the one step.
constexpr int64_t kBytesPerSource = 2 * sizeof(StepSource) + 64;
// A dim takes this in the result's shape and in the source's layout, and as much again for each of
// the mask, the weights and the reset.
constexpr int64_t kBytesPerDim = 32;
// A quantile takes this in each step's list, and in a backend's sorted copy of it.
constexpr int64_t kBytesPerQuantile = 24;

// Many reductions of many leaves multiply, so a small request could otherwise ask for a huge plan.
class ResultBudget {
 public:
  explicit ResultBudget(const Weighting& weighting)
      : bytes_per_dim_(kBytesPerDim * (1 + (weighting.mask ? 1 : 0) + (weighting.weights ? 1 : 0) +
                                       (weighting.reset ? 1 : 0))),
        steps_(weighting.mask || weighting.weights ? 2 : 1) {}

  absl::Status Charge(const Reduction& reduction, const InputTree& tree,
                      const InputTree::Selection& selection) {
    int64_t entries = 0;
    int64_t dims = 0;
    int64_t text_bytes = 0;
    for (int32_t node = 0; node < tree.size(); ++node) {
      if (!selection[node]) continue;
      ++entries;
      text_bytes += std::ssize(reduction.key_prefix) + std::ssize(tree[node].key) +
                    std::ssize(reduction.key_suffix);
      const TensorDict* dict = tree[node].dict;
      dims += std::ssize(dict != nullptr ? dict->batch_size : tree[node].tensor->shape);
      if (dict == nullptr) continue;
      for (const std::string& name : dict->dim_names) {
        text_bytes += int64_t{sizeof(std::string)} + std::ssize(name);
      }
    }

    // Every leaf's step holds its own list of quantiles.
    const int64_t quantiles = std::ssize(reduction.quantiles);
    const int64_t per_result = kBytesPerResultEntry + quantiles * kBytesPerQuantile;
    entries_ += entries;
    memory_bytes_ += std::ssize(reduction.edges) * int64_t{sizeof(double)};
    // A wide reduction also has a WideStatistic for each leaf, and maybe the survey of a range.
    if (IsWide(reduction)) memory_bytes_ += entries * kBytesPerResultEntry;
    memory_bytes_ += steps_ * dims * bytes_per_dim_;
    if (reduction.across_leaves && reduction.group_depth == 0) {  // One result, without keys.
      memory_bytes_ += steps_ * (per_result + entries * kBytesPerSource);
    } else {
      memory_bytes_ += steps_ * (entries * per_result + text_bytes);
      key_bytes_ += text_bytes + entries * quantiles * int64_t{sizeof(double)};
    }
    return CheckLimits();
  }

  int64_t memory_bytes() const { return memory_bytes_; }

 private:
  absl::Status CheckLimits() const {
    if (entries_ > kMaxResultEntries) {
      return TooLarge("reductions times entries are over the limit of ", kMaxResultEntries);
    }
    if (key_bytes_ > kMaxResultKeyBytes) {
      return TooLarge("the results' keys and lists of quantiles are over the limit of ",
                      kMaxResultKeyBytes, " bytes");
    }
    return absl::OkStatus();
  }

  const int64_t bytes_per_dim_;
  // Steps for each result. With a mask or weights a second one may check what they leave.
  const int64_t steps_;
  int64_t entries_ = 0;
  int64_t key_bytes_ = 0;
  int64_t memory_bytes_ = 0;
};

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

absl::Status DeferredCheck::Verify(const std::byte* elements, int64_t count) const {
  const auto* values = reinterpret_cast<const double*>(elements);
  const bool fails = sign == kFalse
                         ? std::memchr(elements, 0, count) != nullptr
                         : std::any_of(values, values + count,
                                       sign == kLightTotal ? IsTooLight : MayBeRoundedInteger);
  return fails ? error : absl::OkStatus();
}

absl::Status Plan::Verify(const std::byte* output_block) const {
  auto output = program.outputs.end() - std::ssize(deferred_checks);
  for (const DeferredCheck& check : deferred_checks) {
    TDREDUCE_RETURN_IF_ERROR(check.Verify(output_block + output->offset, output->elements));
    ++output;
  }
  return absl::OkStatus();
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

absl::StatusOr<std::vector<std::string>> NamesOf(std::span<const Reduction> reductions) {
  if (reductions.empty()) return Invalid("the request has no reductions; expected at least one");
  if (std::ssize(reductions) > kMaxReductions) {
    return TooLarge("the request has ", reductions.size(), " reductions; the limit is ",
                    kMaxReductions);
  }
  absl::flat_hash_set<std::string> taken;
  std::vector<std::string> names;
  for (const Reduction& reduction : reductions) {
    names.push_back(reduction.name.empty() ? OpName(reduction.op) : reduction.name);
    if (!taken.insert(names.back()).second) {
      return Invalid("two reductions are named ", Quote(names.back()), "; give each its own name");
    }
  }
  return names;
}

absl::Status CheckReduction(const Reduction& reduction, bool has_weights, bool input_is_dict) {
  TDREDUCE_RETURN_IF_ERROR(CheckOptions(reduction, has_weights));
  return CheckKeyOptions(reduction, input_is_dict);
}

absl::StatusOr<Plan> PlanEach(const Value& input, const OperandUse& use, const Weighting& weighting,
                              const Reserve& reserve,
                              absl::FunctionRef<absl::StatusOr<Value>(const Lowering&)> lower) {
  const std::span<const Reduction> reductions = use.reductions;
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<std::string> names, NamesOf(reductions));
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  InputTree tree(input);
  ResultBudget budget(weighting);
  const auto check_and_charge = [&](const Reduction& reduction) -> absl::Status {
    TDREDUCE_RETURN_IF_ERROR(
        CheckReduction(reduction, weighting.weights.has_value(), tree.root().dict != nullptr));
    TDREDUCE_ASSIGN_OR_RETURN(const InputTree::Selection selection,
                              tree.Select(reduction.select, reduction.exclude));
    return budget.Charge(reduction, tree, selection);
  };

  std::vector<Result> results;
  for (size_t i = 0; i < reductions.size(); ++i) {
    const absl::Status status = check_and_charge(reductions[i]);
    if (!status.ok()) return Within("reduction " + Quote(names[i]), status);
    results.push_back({std::move(names[i])});
  }
  if (reserve) TDREDUCE_RETURN_IF_ERROR(reserve(budget.memory_bytes()));

  ProgramBuilder builder(tree);
  TDREDUCE_RETURN_IF_ERROR(builder.SetWeighting(weighting, use));
  for (size_t i = 0; i < reductions.size(); ++i) {
    // Selected anew, since keeping all selections would itself take reductions times entries.
    TDREDUCE_ASSIGN_OR_RETURN(const InputTree::Selection selection,
                              tree.Select(reductions[i].select, reductions[i].exclude));
    builder.BeginReduction(results[i].name);
    absl::StatusOr<Value> value = lower({reductions[i], tree, selection, builder});
    if (!value.ok()) return Within("reduction " + Quote(results[i].name), value.status());
    results[i].value = *std::move(value);
  }
  return std::move(builder).Build(std::move(results));
}

}  // namespace tdreduce
