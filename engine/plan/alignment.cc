#include "engine/plan/alignment.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>
#include <utility>
#include <variant>

#include "absl/strings/str_join.h"
#include "engine/plan/axes.h"
#include "engine/plan/weights.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// The memory for a node of a LayoutHistory, in a map and a vector that may be half empty.
constexpr int64_t kBytesPerHistoryNode = 2 * (48 + sizeof(std::array<OperandDims, 2>));

DimSet LastDims(size_t count, size_t rank) { return FirstDims(rank) & ~FirstDims(rank - count); }

// `own` spread over `rank` dims, with size 1 on those that are not in `dims`.
Shape SpreadOver(const Shape& own, DimSet dims, size_t rank) {
  Shape spread(rank, 1);
  for (size_t dim = 0, next = 0; dim < rank; ++dim) {
    if (HasDim(dims, dim)) spread[dim] = own[next++];
  }
  return spread;
}

// The dims along which the operand is not repeated. Layouts with the same ones mean the same.
DimSet VaryingDims(const Shape& own, DimSet dims) {
  const Shape spread = SpreadOver(own, dims, std::bit_width(dims));
  DimSet varying = 0;
  for (size_t dim = 0; dim < spread.size(); ++dim) {
    if (spread[dim] != 1) varying |= DimSet{1} << dim;
  }
  return varying;
}

bool Fits(const Shape& own, DimSet dims, const Shape& leaf) {
  return std::popcount(dims) == std::ssize(own) && dims <= FirstDims(leaf.size()) &&
         std::ranges::equal(SpreadOver(own, dims, leaf.size()), leaf,
                            [](int64_t ours, int64_t size) { return ours == 1 || ours == size; });
}

bool AllMeanTheSame(const Shape& own, const OperandDims& layouts) {
  return std::ranges::all_of(layouts, [&](DimSet dims) {
    return VaryingDims(own, dims) == VaryingDims(own, layouts.front());
  });
}

void AddOnce(DimSet dims, OperandDims& list) {
  if (std::ranges::count(list, dims) == 0) list.push_back(dims);
}

void KeepIf(OperandDims& list, auto wanted) {
  list.erase(std::remove_if(list.begin(), list.end(), std::not_fn(wanted)), list.end());
}

// Layouts that mean the same now may differ on a stream's next chunk. So this drops a layout if
// another matches the leaf's sizes exactly on those dims and more: a mask for a chunk of one row
// lies along the rows, and is not repeated along some other dim.
void KeepClosest(const Shape& own, const Shape& leaf, OperandDims& layouts) {
  const auto exact = [&](DimSet dims) {
    DimSet own_dims = 0;
    for (size_t at = 0; dims != 0; dims &= dims - 1, ++at) {
      if (own[at] == leaf[std::countr_zero(dims)]) own_dims |= DimSet{1} << at;
    }
    return own_dims;
  };
  const OperandDims all = layouts;
  KeepIf(layouts, [&](DimSet dims) {
    return std::ranges::none_of(all, [&](DimSet other) {
      return exact(other) != exact(dims) && (exact(dims) & ~exact(other)) == 0;
    });
  });
}

std::vector<int64_t> ListOf(DimSet dims) {
  std::vector<int64_t> list;
  for (; dims != 0; dims &= dims - 1) list.push_back(std::countr_zero(dims));
  return list;
}

std::string FormatDims(const std::vector<int64_t>& list) {
  return absl::StrCat(list.size() == 1 ? "dim " : "dims ", absl::StrJoin(list, ", "));
}

// The `reduced` dims of a leaf, in the order in which the axes list them.
std::vector<int64_t> AsListed(const Axes& axes, DimSet reduced, const InputTree& tree,
                              int32_t node) {
  const auto* dims = std::get_if<Dims>(&axes);
  const auto* leaf_dims = std::get_if<LeafDims>(&axes);
  reduced &= FirstDims(tree[node].tensor->shape.size());
  if (reduced == 0 || (dims == nullptr && leaf_dims == nullptr)) return ListOf(reduced);
  const TensorDict* root = dims != nullptr ? tree.root().dict : nullptr;
  const int64_t rank = std::ssize(root != nullptr ? root->batch_size : tree[node].tensor->shape);
  std::vector<int64_t> list;
  for (const int64_t dim : dims != nullptr ? dims->values : leaf_dims->values) {
    list.push_back(dim < 0 ? dim + rank : dim);
  }
  return list;
}

// An operand of shape `own` is matched with the leaf's first `rank` dims, its batch size. But NumPy
// would match the named `layout` with all of the leaf's dims, of which `reduced` are reduced, in
// the caller's order. This refuses an operand that fits NumPy's reading and would lie elsewhere
// under it. A call that lists only batch dims broadcasts to the batch size.
absl::Status CheckBatchReading(const Shape& own, size_t rank, OperandLayout layout,
                               const std::vector<int64_t>& reduced, const Shape& leaf) {
  if (own.size() >= leaf.size() || reduced.empty()) return absl::OkStatus();
  const bool broadcasts = layout == OperandLayout::kLastDims;
  const bool within_batch = std::cmp_less(std::ranges::max(reduced), rank);
  if (within_batch && (broadcasts || own.size() < rank)) return absl::OkStatus();
  const std::vector<int64_t> dims =
      broadcasts ? ListOf(LastDims(own.size(), leaf.size())) : reduced;
  if (dims.size() != own.size()) return absl::OkStatus();
  Shape spread(leaf.size(), 1);
  bool differs = false;
  for (size_t at = 0; at < own.size(); ++at) {
    if (own[at] != leaf[dims[at]] && !(broadcasts && own[at] == 1)) return absl::OkStatus();
    spread[dims[at]] = own[at];
    differs |= own[at] != 1 && (own.size() < rank || std::cmp_not_equal(dims[at], at));
  }
  if (!differs) return absl::OkStatus();
  const std::string batch = FormatShape(std::span(leaf.data(), rank));
  const std::string place = absl::StrCat(broadcasts ? "last " : "reduced ", FormatDims(dims));
  const std::string remedy = absl::StrCat(
      std::ranges::is_sorted(dims) ? "" : "transpose it to the leaf's order of dims and ",
      "give it the shape ", FormatShape(spread));
  if (!Fits(own, FirstDims(own.size()), leaf) && !Fits(own, LastDims(own.size(), rank), leaf)) {
    return Invalid("the shape ", FormatShape(own), " cannot be broadcast to the batch size ", batch,
                   "; for the ", place, ", ", remedy);
  }
  return Invalid(
      "the shape ", FormatShape(own), " is ambiguous: it fits the batch size ", batch,
      " and, as in NumPy, the ", place, "; for the first, name no layout (in Python, ",
      broadcasts ? "write mask= in the place of where=" : "write dim= in the place of axis=",
      "); for the second, ", remedy);
}

bool Applies(OperandRole role, const Reduction& reduction) {
  if (role == OperandRole::kReset) return Takes(reduction.op, OpInfo::kReset);
  return role == OperandRole::kMask || !reduction.ignore_weights;
}

std::optional<OperandLayout> NamedLayout(OperandRole role, const Reduction& reduction) {
  if (role == OperandRole::kReset) return std::nullopt;
  return role == OperandRole::kMask ? reduction.mask_layout : reduction.weights_layout;
}

// What the reductions of one leaf say about an operand of `own_rank` dims among `rank`.
struct Clues {
  OperandDims reduced;  // Distinct, and within those `rank` dims. Empty if the leaf is not used.
  OperandDims named;    // The layouts that a `mask_layout` or a `weights_layout` asks for.

  void Add(DimSet dims, std::optional<OperandLayout> layout, size_t own_rank, size_t rank) {
    dims &= FirstDims(rank);
    AddOnce(dims, reduced);
    if (layout == OperandLayout::kLastDims) AddOnce(LastDims(own_rank, rank), named);
    if (layout == OperandLayout::kFirstDims) AddOnce(FirstDims(own_rank), named);
    if (layout == OperandLayout::kReducedDims &&
        std::popcount(dims) == static_cast<int>(own_rank)) {
      AddOnce(dims, named);
    }
  }

  OperandDims Candidates(size_t own_rank, size_t rank) const {
    if (!named.empty()) return named;
    OperandDims candidates = {FirstDims(own_rank), LastDims(own_rank, rank)};
    for (const DimSet dims : reduced) AddOnce(dims, candidates);
    return candidates;
  }

  // Of layouts that fit and differ, drops those that the caller cannot have meant. With `averages`,
  // the operand is weights that change nothing if all samples of a result have the same.
  void Narrow(const Shape& own, size_t rank, bool averages, OperandDims& layouts) const {
    if (!named.empty()) return;
    OperandDims left = layouts;
    const DimSet last = LastDims(1, rank);
    if (own.size() == 1 && reduced == OperandDims{last} && std::ranges::count(layouts, last) > 0) {
      left = {last};
    } else if (averages) {
      KeepIf(left, [&](DimSet dims) {
        const DimSet varying = VaryingDims(own, dims);
        return std::ranges::any_of(reduced, [&](DimSet each) { return (each & varying) != 0; });
      });
    }
    if (!left.empty()) layouts = left;
  }
};

}  // namespace

std::vector<OperandDims*> LayoutHistory::Of(const InputTree& chunk, OperandRole role) {
  std::vector<int32_t> ours(chunk.size());
  for (int32_t node = 0; node < chunk.size(); ++node) {
    const auto [known, is_new] = children_.try_emplace(
        {node == 0 ? -1 : ours[chunk[node].parent], std::string(chunk[node].key)},
        static_cast<int32_t>(children_.size()));
    if (is_new) bytes_ += kBytesPerHistoryNode + std::ssize(chunk[node].key);
    ours[node] = known->second;
  }
  layouts_.resize(children_.size());
  std::vector<OperandDims*> lists;
  lists.reserve(ours.size());
  for (const int32_t node : ours) lists.push_back(&layouts_[node].at(static_cast<size_t>(role)));
  return lists;
}

absl::StatusOr<Alignment> Alignment::Make(OperandRole role, const Value& operand, InputTree& tree,
                                          const OperandUse& use) {
  Alignment alignment;
  alignment.role_ = role;
  alignment.covers_.resize(tree.size());
  TDREDUCE_RETURN_IF_ERROR(alignment.Assign(operand, 0, tree));
  const bool follows_batch = std::ranges::any_of(alignment.covers_, &Cover::follows_batch);
  for (const Reduction& reduction : use.reductions) {
    const auto layout = NamedLayout(role, reduction);
    if (!follows_batch || !layout || layout == OperandLayout::kFirstDims) continue;
    if (!Applies(role, reduction)) continue;
    const Axes& axes = use.segment_axis != nullptr ? *use.segment_axis : reduction.axes;
    if (layout == OperandLayout::kLastDims && !std::holds_alternative<LeafDims>(axes)) continue;
    const InputTree::Selection selection = tree.SelectPresent(reduction.select, reduction.exclude);
    const absl::StatusOr<ResolvedAxes> resolved =
        ResolvedAxes::Make(axes, tree, selection, reduction.across_leaves);
    for (int32_t node = 0; resolved.ok() && node < tree.size(); ++node) {
      const Cover& cover = alignment.covers_[node];
      if (!selection[node] || !cover.follows_batch || cover.tensor->shape.empty()) continue;
      const absl::Status status = CheckBatchReading(
          cover.tensor->shape, cover.rank, *layout,
          AsListed(axes, resolved->reduced(node), tree, node), tree[node].tensor->shape);
      if (!status.ok()) return Within(tree.Describe(node), status);
    }
  }
  if (std::ranges::any_of(alignment.covers_, &Cover::has_lower_rank)) {
    alignment.ChooseLayouts(tree, use);
  }
  return alignment;
}

absl::Status Alignment::Assign(const Value& operand, int32_t node, InputTree& tree) {
  if (const auto* dict = std::get_if<TensorDict>(&operand)) {
    if (tree[node].dict == nullptr) {
      return Invalid("got a dict for ", tree.Describe(node), ", which is a tensor");
    }
    for (const Entry& entry : dict->entries) {
      const std::optional<int32_t> child = tree.Child(node, entry.key);
      if (!child) return Invalid(tree.Describe(node), " has no key ", Quote(entry.key));
      TDREDUCE_RETURN_IF_ERROR(Assign(entry.value, *child, tree));
    }
    return absl::OkStatus();
  }
  const auto& tensor = std::get<Tensor>(operand);
  const TensorDict* holder =
      tree[tree[node].dict != nullptr || node == 0 ? node : tree[node].parent].dict;
  const bool follows_batch = holder != nullptr && tensor.shape.size() <= holder->batch_size.size();
  for (int32_t leaf = node; leaf < tree[node].end; ++leaf) {
    if (tree[leaf].tensor == nullptr) continue;
    const Shape& matched = follows_batch ? holder->batch_size : tree[leaf].tensor->shape;
    covers_[leaf] = {&tensor, tensors_, static_cast<uint8_t>(matched.size()), follows_batch};
  }
  ++tensors_;
  return absl::OkStatus();
}

void Alignment::ChooseLayouts(InputTree& tree, const OperandUse& use) {
  std::vector<Clues> clues(tree.size());
  bool averages = role_ == OperandRole::kWeights;
  for (const Reduction& reduction : use.reductions) {
    if (!Applies(role_, reduction)) continue;
    // Leaves that are pooled may be weighed against each other by tensors of their own.
    averages =
        averages && RescalesWeights(reduction.op) && !(reduction.across_leaves && tensors_ > 1);
    const InputTree::Selection selection = tree.SelectPresent(reduction.select, reduction.exclude);
    const Axes& axes = use.segment_axis != nullptr ? *use.segment_axis : reduction.axes;
    const absl::StatusOr<ResolvedAxes> resolved =
        ResolvedAxes::Make(axes, tree, selection, reduction.across_leaves);
    const std::optional<OperandLayout> layout = NamedLayout(role_, reduction);
    for (int32_t node = 0; node < tree.size(); ++node) {
      Cover& cover = covers_[node];
      if (!selection[node] || !cover.has_lower_rank()) continue;
      const size_t own_rank = cover.tensor->shape.size();
      const DimSet dims = resolved.ok() ? resolved->reduced(node) : 0;
      clues[node].Add(dims, layout, own_rank, cover.rank);
      cover.out_of_order |= layout == OperandLayout::kReducedDims && own_rank > 1 &&
                            !clues[node].named.empty() &&
                            !std::ranges::is_sorted(AsListed(axes, dims, tree, node));
    }
  }

  std::vector<OperandDims*> history;
  if (use.history != nullptr) history = use.history->Of(tree, role_);
  for (int32_t node = 0; node < tree.size(); ++node) {
    Cover& cover = covers_[node];
    if (clues[node].reduced.empty() || cover.out_of_order) continue;
    const Shape& own = cover.tensor->shape;
    const auto has_our_rank = [&](DimSet dims) { return std::popcount(dims) == std::ssize(own); };
    OperandDims& layouts = cover.layouts;
    if (!history.empty()) layouts = *history[node];
    KeepIf(layouts, has_our_rank);
    cover.follows_history = !layouts.empty();
    if (layouts.empty()) layouts = clues[node].Candidates(own.size(), cover.rank);

    const size_t candidates = layouts.size();
    KeepIf(layouts, [&](DimSet dims) { return Fits(own, dims, tree[node].tensor->shape); });
    if (!clues[node].named.empty() && layouts.size() < candidates) layouts.clear();
    if (!AllMeanTheSame(own, layouts)) clues[node].Narrow(own, cover.rank, averages, layouts);
    if (clues[node].named.empty() && AllMeanTheSame(own, layouts)) {
      KeepClosest(own, tree[node].tensor->shape, layouts);
    }
    if (history.empty()) continue;
    KeepIf(*history[node], std::not_fn(has_our_rank));
    history[node]->insert(history[node]->end(), layouts.begin(), layouts.end());
  }
}

absl::Status Alignment::Misfit(const Cover& cover, const Shape& leaf) const {
  const Shape& own = cover.tensor->shape;
  const std::string operand = absl::StrCat(NameOf(role_), " of shape ", FormatShape(own));
  const std::string target = absl::StrCat(cover.follows_batch ? "the batch size " : "the shape ",
                                          FormatShape(std::span(leaf.data(), cover.rank)));
  if (cover.out_of_order) {
    return Invalid(operand, " is to lie along the reduced dims, so list those in ascending order");
  }
  if (cover.layouts.empty()) {
    return Invalid(
        operand, " cannot be broadcast to ", target,
        cover.follows_history ? " along the dims that it had earlier in the stream" : "");
  }
  std::vector<std::string> ways;
  for (const DimSet dims : cover.layouts) {
    const std::string shape = FormatShape(SpreadOver(own, dims, cover.rank));
    if (std::ranges::any_of(ways, [&](const std::string& way) { return way.starts_with(shape); })) {
      continue;
    }
    ways.push_back(absl::StrCat(shape, " for ", FormatDims(ListOf(dims))));
  }
  return Invalid(operand, " is ambiguous: it fits ", target,
                 " in more than one way; give it the shape ", absl::StrJoin(ways, ", or "));
}

absl::StatusOr<Alignment::Placement> Alignment::On(const InputTree& tree, int32_t node) const {
  const Cover& cover = covers_[node];
  if (cover.tensor == nullptr) return Invalid("the ", NameOf(role_), " dict has no entry for it");
  const Shape& own = cover.tensor->shape;
  const Shape& leaf = tree[node].tensor->shape;
  const DimSet dims = cover.layouts.empty() ? FirstDims(own.size()) : cover.layouts.front();
  const bool is_placed = cover.has_lower_rank()
                             ? !cover.layouts.empty() && AllMeanTheSame(own, cover.layouts)
                             : Fits(own, dims, leaf);
  if (!is_placed) return Misfit(cover, leaf);
  Placement placement{cover.number, dims, *cover.tensor};
  placement.tensor.shape = SpreadOver(own, dims, leaf.size());
  return placement;
}

bool Alignment::DiffersFromBroadcasting(int32_t node) const {
  const Cover& cover = covers_[node];
  if (cover.layouts.empty()) return false;
  const Shape& own = cover.tensor->shape;
  return !AllMeanTheSame(own, {cover.layouts.front(), LastDims(own.size(), cover.rank)});
}

absl::StatusOr<Alignments> AlignWeighting(InputTree& tree, const Weighting& weighting,
                                          const OperandUse& use) {
  Alignments alignments;
  for (const auto& [role, operand] : {std::pair(OperandRole::kMask, &weighting.mask),
                                      std::pair(OperandRole::kWeights, &weighting.weights),
                                      std::pair(OperandRole::kReset, &weighting.reset)}) {
    if (!*operand) continue;
    const absl::Status valid = ValidateValue(**operand);
    absl::StatusOr<Alignment> alignment =
        valid.ok() ? Alignment::Make(role, **operand, tree, use) : valid;
    if (!alignment.ok()) return Within(NameOf(role), alignment.status());
    for (int32_t node = 0; node < tree.size(); ++node) {
      if (alignment->layouts(node).size() < 2) continue;
      const absl::Status status = alignment->On(tree, node).status();
      if (!status.ok()) return node == 0 ? status : Within(tree.Describe(node), status);
    }
    alignments.at(static_cast<size_t>(role)) = *std::move(alignment);
  }
  return alignments;
}

}  // namespace tdreduce
