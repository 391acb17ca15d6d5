#include <algorithm>
#include <bit>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/plan/lowering.h"
#include "engine/plan/select/select_plan.h"
#include "engine/plan/wide.h"
#include "engine/stats/wide/covariance.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

using Feed = ProgramBuilder::Feed;
using Feeds = ProgramBuilder::Feeds;

// The start of `key` up to its `depth`-th separator, and the number of parts in that.
std::pair<std::string_view, int64_t> KeyPrefix(std::string_view key, std::string_view separator,
                                               int64_t depth) {
  int64_t parts = 1;
  for (size_t from = 0; !separator.empty(); ++parts) {
    const size_t cut = key.find(separator, from);
    if (cut == std::string_view::npos) break;
    if (parts == depth) return {key.substr(0, cut), parts};
    from = cut + separator.size();
  }
  return {key, parts};
}

class ReduceLowering : Lowering {
 public:
  ReduceLowering(const Lowering& lowering, const ResolvedAxes& axes)
      : Lowering(lowering),
        axes_(axes),
        keepdim_(reduction.keepdim),
        wide_(IsWide(reduction) ? std::make_shared<Reduction>(reduction) : nullptr) {
    // Over every dim, leaves of any ranks go together, so there are no dims to keep.
    const auto* scope = std::get_if<Scope>(&reduction.axes);
    if (reduction.across_leaves && scope != nullptr && *scope == Scope::kAll &&
        tree.root().dict != nullptr) {
      keepdim_ = false;
    }
  }

  absl::StatusOr<Value> Lower() const {
    if (reduction.group_depth > 0) return ByGroup(0, reduction.group_depth);
    if (reduction.across_leaves) return AcrossLeaves();
    if (KeepsShape(reduction.op)) {
      return MapLeaves(
          0, [&](int32_t node) { return tree.EmptyDictLike(node); },
          [&](int32_t leaf) { return ElementByElement(FeedOf(leaf)); });
    }
    return MapLeaves(
        0, [&](int32_t node) { return ReducedDict(node); },
        [&](int32_t leaf) { return Together({FeedOf(leaf)}); });
  }

 private:
  Feed FeedOf(int32_t leaf) const {
    return {leaf, axes_.reduced(leaf) & FirstDims(tree[leaf].tensor->shape.size())};
  }

  void CollectLeaves(int32_t top, Feeds& feeds) const {
    for (int32_t node = top; node < tree[top].end; ++node) {
      if (selection[node] && tree[node].tensor != nullptr) feeds.push_back(FeedOf(node));
    }
  }

  TensorDict ReducedDict(int32_t node) const {
    if (wide_ && WideDimsOf(reduction) == WideDims::kAlone) return {};
    if (wide_ && WideDimsOf(reduction) == WideDims::kInPlace) return RankedDict(node);
    TensorDict dict = axes_.ReducedDict(tree, node, keepdim_);
    AddQuantileDim(reduction, dict);
    return dict;
  }

  // The dict of a top-k result: the first batch dim that is reduced stays, with size k.
  TensorDict RankedDict(int32_t node) const {
    TensorDict dict = axes_.ReducedDict(tree, node, /*keepdim=*/true);
    const DimSet dims = axes_.reduced(node) & FirstDims(dict.batch_size.size());
    if (dims != 0) dict.batch_size[std::countr_zero(dims)] = reduction.k.value_or(0);
    const DimSet dropped = keepdim_ ? 0 : dims & (dims - 1);
    dict.batch_size = DropDims(dict.batch_size, dropped);
    dict.dim_names = DropDims(dict.dim_names, dropped);
    if (std::ranges::all_of(dict.dim_names, &std::string::empty)) dict.dim_names.clear();
    return dict;
  }

  absl::StatusOr<Value> AcrossLeaves() const {
    Feeds feeds;
    CollectLeaves(0, feeds);
    if (!feeds.empty()) return Together(feeds);
    if (InfoOf(reduction.op).result != OpInfo::kBool) {
      return Invalid("there is no leaf to reduce across");
    }
    TDREDUCE_ASSIGN_OR_RETURN(const Recipe recipe, RecipeFor(DType::kBool));
    Tensor result{recipe.dtype};
    TDREDUCE_RETURN_IF_ERROR(builder.AddReduce(feeds, recipe, result));
    return result;
  }

  // The dict at `node`, with everything `depth` keys below it pooled.
  absl::StatusOr<Value> ByGroup(int32_t node, int64_t depth) const {
    struct Group {
      std::string_view key;
      Feeds feeds;
      int32_t dict = -1;  // Set for a nested dict that is above the depth, and so stays one.
      int64_t depth_left = 0;
    };
    std::vector<Group> groups;
    absl::flat_hash_map<std::string_view, size_t> group_of;
    for (int32_t child = node + 1; child < tree[node].end; child = tree[child].end) {
      if (!selection[child]) continue;
      const auto [key, parts] = KeyPrefix(tree[child].key, reduction.group_separator, depth);
      if (parts < depth && tree[child].dict != nullptr) {
        groups.push_back({key, {}, child, depth - parts});
        continue;
      }
      const auto [known, is_new] = group_of.try_emplace(key, groups.size());
      if (is_new) groups.push_back({key});
      CollectLeaves(child, groups[known->second].feeds);
    }

    TensorDict dict = ReducedDict(node);
    for (const Group& group : groups) {
      if (group.dict < 0 && group.feeds.empty()) continue;
      absl::StatusOr<Value> value = group.dict >= 0 ? ByGroup(group.dict, group.depth_left)
                                                    : absl::StatusOr<Value>(Together(group.feeds));
      if (!value.ok()) return Within("group " + Quote(group.key), value.status());
      dict.entries.push_back({Renamed(group.key), *std::move(value)});
    }
    return dict;
  }

  // Reduces one leaf, or several that are pooled, to one tensor.
  absl::StatusOr<Tensor> Together(const Feeds& feeds) const {
    const auto [first_node, first_dims] = feeds.front();
    const Tensor& first = *tree[first_node].tensor;
    Shape shape = ReducedShape(first.shape, first_dims, keepdim_);
    Promotion promotion;
    bool has_samples = false;
    for (const auto& [node, dims] : feeds) {
      const Tensor& leaf = *tree[node].tensor;
      if (node != first_node && ReducedShape(leaf.shape, dims, keepdim_) != shape) {
        return Invalid(tree.Describe(node), " of shape ", FormatShape(leaf.shape),
                       " cannot be reduced together with ", tree.Describe(first_node), " of shape ",
                       FormatShape(first.shape), ": the dims that are kept differ");
      }
      promotion.Add(leaf.dtype);
      has_samples = has_samples || leaf.elements() > 0 ||
                    std::ranges::count(DropDims(leaf.shape, ~dims), 0) == 0;
    }
    const DType dtype = feeds.size() == 1 ? first.dtype : promotion.result();
    TDREDUCE_ASSIGN_OR_RETURN(const Recipe recipe, RecipeFor(dtype));
    if (wide_) return Wide(feeds, dtype, recipe, std::move(shape));
    if (recipe.needs_samples && !has_samples) {
      return Invalid(OpName(reduction.op), " has no value over a dim of size 0, as in shape ",
                     FormatShape(first.shape), "; set fill_value");
    }
    if (!reduction.quantiles.empty()) shape.insert(shape.begin(), std::ssize(reduction.quantiles));
    Tensor result{recipe.dtype, std::move(shape)};
    TDREDUCE_RETURN_IF_ERROR(
        IsMergeable(reduction.op)
            ? builder.AddReduce(feeds, recipe, result)
            : builder.AddSelect(feeds, recipe, Selecting(feeds, dtype), result));
    return result;
  }

  // `shape` is that of the kept dims.
  absl::StatusOr<Tensor> Wide(const Feeds& feeds, DType promoted, const Recipe& recipe,
                              Shape shape) const {
    const auto [node, dims] = feeds.front();
    TDREDUCE_ASSIGN_OR_RETURN(
        const std::shared_ptr<const WideStatistic> statistic,
        MakeWideStatistic(wide_, promoted, tree[node].tensor->shape, dims, recipe.weighted));
    if (statistic->traits().family == WideFamily::kCovariance) {
      TDREDUCE_RETURN_IF_ERROR(CheckVariables(feeds, statistic->traits().is_multivariate));
    }
    if (recipe.needs_samples) TDREDUCE_RETURN_IF_ERROR(CheckSamples(feeds));

    // The dims from `first` to `end` give way to those of one cell's results.
    size_t end = shape.size();
    size_t first = end - (statistic->traits().is_multivariate ? 1 : 0);
    const WideDims place = WideDimsOf(reduction);
    if (place == WideDims::kAlone) first = 0;
    if (place == WideDims::kFirst) first = end = 0;
    if (place == WideDims::kInPlace && dims != 0) {
      first = std::countr_zero(dims);
      end = first + (keepdim_ ? 1 : 0);
    }
    const Shape own = statistic->ResultShape(reduction);
    shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), own.begin(), own.end());
    Tensor result{recipe.dtype, std::move(shape)};
    WideSink sink{.reduction = wide_};
    if (CheckedElements(result.shape).ok()) {  // If not, the builder refuses it.
      sink.layout = MakeLayout(result.shape, FirstDims(own.size()) << first);
    }
    TDREDUCE_RETURN_IF_ERROR(builder.AddWide(feeds, recipe, statistic, std::move(sink), result));
    return result;
  }

  // Pooled leaves keep the same dims, but the last of one need not be the last of another.
  absl::Status CheckVariables(const Feeds& feeds, bool is_multivariate) const {
    for (const auto& [node, dims] : feeds) {
      const Shape& shape = tree[node].tensor->shape;
      absl::Status status = Covariance::CheckLeaf(reduction.op, shape, dims);
      if (Covariance::KeepsLastDim(shape, dims) != is_multivariate) {
        status.Update(Invalid("its variables differ from those of the first leaf"));
      }
      if (!status.ok()) return Within(tree.Describe(node), status);
    }
    return absl::OkStatus();
  }

  absl::Status CheckSamples(const Feeds& feeds) const {
    int64_t samples = 0;
    for (const auto& [node, dims] : feeds) {
      samples += MakeLayout(tree[node].tensor->shape, dims).samples;
    }
    if (samples >= reduction.k.value_or(1)) return absl::OkStatus();
    if (!reduction.k) {
      return Invalid(OpName(reduction.op), " has no value over a dim of size 0; set fill_value");
    }
    return Invalid("k is ", *reduction.k, ", but there are only ", samples,
                   " samples to choose from");
  }

  SelectStep Selecting(const Feeds& feeds, DType promoted) const {
    const bool fit_float = std::ranges::all_of(
        feeds, [&](const Feed& feed) { return FitsFloat32(tree[feed.first].tensor->dtype); });
    return SelectStepFor(reduction, promoted, fit_float);
  }

  absl::StatusOr<Tensor> ElementByElement(Feed feed) const {
    const Tensor& leaf = *tree[feed.first].tensor;
    TDREDUCE_ASSIGN_OR_RETURN(const Recipe recipe, RecipeFor(leaf.dtype));
    Tensor result{recipe.dtype, leaf.shape};
    const Op op = reduction.op;
    if (InfoOf(op).kind == OpInfo::kNormalization) {
      TDREDUCE_RETURN_IF_ERROR(builder.AddNormalize(feed, recipe, op == Op::kLogSoftmax, result));
    } else if (std::has_single_bit(feed.second) || leaf.shape.empty()) {
      ScanStep step{.reverse = reduction.reverse, .discount = reduction.discount.value_or(1)};
      TDREDUCE_RETURN_IF_ERROR(builder.AddScan(feed, recipe, std::move(step), result));
    } else {
      return Invalid(OpName(op), " runs along exactly one dim, but the axes name ",
                     std::popcount(feed.second), " of shape ", FormatShape(leaf.shape));
    }
    return result;
  }

  const ResolvedAxes& axes_;
  bool keepdim_;
  const std::shared_ptr<const Reduction> wide_;  // If it is wide, a copy that outlives the request.
};

}  // namespace

absl::StatusOr<Plan> PlanReduce(const Value& input, std::span<const Reduction> reductions,
                                const Weighting& weighting, const Reserve& reserve) {
  return PlanEach(input, {reductions}, weighting, reserve,
                  [](const Lowering& lowering) -> absl::StatusOr<Value> {
                    const Reduction& reduction = lowering.reduction;
                    TDREDUCE_ASSIGN_OR_RETURN(
                        const ResolvedAxes axes,
                        ResolvedAxes::Make(reduction.axes, lowering.tree, lowering.selection,
                                           reduction.across_leaves));
                    return ReduceLowering(lowering, axes).Lower();
                  });
}

}  // namespace tdreduce
