#include "engine/plan/axes.h"

#include <algorithm>
#include <bit>

#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

constexpr DimSet kEveryDim = ~DimSet{0};

absl::Status EmptyList() {
  return Invalid("the list of dims is empty; use the scope all to reduce every dim, or none");
}

absl::StatusOr<DimSet> ResolveBatchDims(const Dims& dims, const InputTree::Node& root) {
  if (root.dict != nullptr) {
    const Shape& batch = root.dict->batch_size;
    absl::StatusOr<DimSet> resolved = ResolveDims(dims.values, batch.size());
    if (resolved.ok()) return resolved;
    return Within(absl::StrCat("batch size ", FormatShape(batch)), resolved.status());
  }
  // As in torch, a scalar takes dim 0 or -1.
  const Shape& shape = root.tensor->shape;
  absl::StatusOr<DimSet> resolved = ResolveDims(dims.values, std::max<size_t>(shape.size(), 1));
  if (resolved.ok()) return resolved;
  return Within(absl::StrCat("shape ", FormatShape(shape)), resolved.status());
}

absl::StatusOr<DimSet> ResolveNames(const DimNames& wanted, const InputTree::Node& root) {
  if (wanted.values.empty()) return EmptyList();
  if (root.dict == nullptr) return Invalid("dim names need a dict, but the input is a tensor");
  const std::vector<std::string>& names = root.dict->dim_names;
  DimSet resolved = 0;
  for (const std::string& name : wanted.values) {
    const auto dim = static_cast<size_t>(std::ranges::find(names, name) - names.begin());
    if (name.empty() || dim == names.size()) {
      return Invalid("no batch dim of the input is named ", Quote(name));
    }
    if (HasDim(resolved, dim)) return Invalid("dim name ", Quote(name), " is repeated");
    resolved |= DimSet{1} << dim;
  }
  return resolved;
}

// For the kinds of Axes that mean the same dims in every node.
absl::StatusOr<DimSet> ResolveUniform(const Axes& axes, const InputTree::Node& root) {
  if (const auto* dims = std::get_if<Dims>(&axes)) return ResolveBatchDims(*dims, root);
  if (const auto* dims = std::get_if<LeafDims>(&axes))
    return ResolveBatchDims({dims->values}, root);
  if (const auto* names = std::get_if<DimNames>(&axes)) return ResolveNames(*names, root);
  switch (std::get<Scope>(axes)) {
    case Scope::kNone:
      return DimSet{0};
    case Scope::kBatch:
      return root.dict != nullptr ? FirstDims(root.dict->batch_size.size()) : kEveryDim;
    case Scope::kFeature:
      if (root.dict == nullptr) {
        return Invalid("the scope \"feature\" needs a dict, but the input is a tensor");
      }
      return ~FirstDims(root.dict->batch_size.size());
    default:
      return kEveryDim;
  }
}

}  // namespace

absl::StatusOr<DimSet> ResolveDims(std::span<const int64_t> dims, size_t rank) {
  if (dims.empty()) return EmptyList();
  const auto count = static_cast<int64_t>(rank);
  DimSet resolved = 0;
  for (const int64_t given : dims) {
    if (count == 0) return Invalid("dim ", given, " is out of range: there are no dims");
    if (given < -count || given >= count) {
      return Invalid("dim ", given, " is out of range; expected ", -count, " to ", count - 1);
    }
    const int64_t dim = given < 0 ? given + count : given;
    if (HasDim(resolved, dim)) return Invalid("dim ", dim, " is repeated in ", FormatShape(dims));
    resolved |= DimSet{1} << dim;
  }
  return resolved;
}

Shape ReducedShape(const Shape& shape, DimSet reduced, bool keepdim) {
  if (!keepdim) return DropDims(shape, reduced);
  Shape result = shape;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (HasDim(reduced, dim)) result[dim] = 1;
  }
  return result;
}

absl::StatusOr<ResolvedAxes> ResolvedAxes::Make(const Axes& axes, const InputTree& tree,
                                                const InputTree::Selection& selection,
                                                bool pooled) {
  ResolvedAxes resolved;
  const bool is_dict = tree.root().dict != nullptr;
  if (const auto* dims = std::get_if<LeafDims>(&axes); dims != nullptr && is_dict) {
    TDREDUCE_RETURN_IF_ERROR(resolved.ResolveLeafDims(dims->values, tree, selection));
    return resolved;
  }
  TDREDUCE_ASSIGN_OR_RETURN(const DimSet uniform, ResolveUniform(axes, tree.root()));
  resolved.nodes_.assign(tree.size(), {uniform});
  const auto* scope = std::get_if<Scope>(&axes);
  if (scope != nullptr && *scope == Scope::kFeature && !pooled) {
    for (int32_t node = 1; node < tree.size(); ++node) {
      const TensorDict* holder = tree[tree[node].dict != nullptr ? node : tree[node].parent].dict;
      resolved.nodes_[node].reduced = ~FirstDims(holder->batch_size.size());
    }
  }
  return resolved;
}

absl::Status ResolvedAxes::ResolveLeafDims(std::span<const int64_t> dims, const InputTree& tree,
                                           const InputTree::Selection& selection) {
  // The dims that every leaf below a node reduces, and those that some leaf does.
  std::vector<DimSet> every(tree.size(), kEveryDim);
  std::vector<DimSet> some(tree.size(), 0);
  for (int32_t node = 1; node < tree.size(); ++node) {
    if (!selection[node] || tree[node].tensor == nullptr) continue;
    const Shape& shape = tree[node].tensor->shape;
    const absl::StatusOr<DimSet> reduced = ResolveDims(dims, shape.size());
    if (!reduced.ok()) {
      return Within(absl::StrCat(tree.Describe(node), " of shape ", FormatShape(shape)),
                    reduced.status());
    }
    every[node] = some[node] = *reduced;
  }
  for (int32_t node = tree.size() - 1; node > 0; --node) {
    every[tree[node].parent] &= every[node];
    some[tree[node].parent] |= some[node];
  }

  // A dict without leaves follows the dict above it; for the root, only dims from the front count.
  if (dims.empty()) return EmptyList();
  NodeDims from_front;
  for (const int64_t dim : dims) {
    if (dim >= 0 && dim < kMaxRank) from_front.reduced |= DimSet{1} << dim;
  }
  nodes_.resize(tree.size());
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (some[node] != 0) {
      nodes_[node] = {every[node], every[node] ^ some[node]};
    } else {
      nodes_[node] = node == 0 ? from_front : nodes_[tree[node].parent];
    }
  }
  return absl::OkStatus();
}

TensorDict ResolvedAxes::ReducedDict(const InputTree& tree, int32_t node, bool keepdim) const {
  const auto [reduced, disputed] = nodes_[node];
  Shape batch = tree[node].dict->batch_size;
  std::vector<std::string> names = tree[node].dict->dim_names;
  const auto agreed = static_cast<size_t>(std::countr_zero(disputed));
  batch.resize(std::min(batch.size(), agreed));
  names.resize(std::min(names.size(), agreed));
  if (!keepdim) names = DropDims(names, reduced);
  if (std::ranges::all_of(names, &std::string::empty)) names.clear();
  return {ReducedShape(batch, reduced, keepdim), std::move(names), {}};
}

}  // namespace tdreduce
