#include "engine/partial/merge.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/partial/state_format.h"
#include "engine/partial/wide_states.h"
#include "engine/plan/axes.h"
#include "engine/plan/program_builder.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// Clients may spell the same dims in several ways, so it is their meaning that is compared.
bool SameDims(const Axes& a, const Axes& b, const Reduction& reduction, InputTree& tree) {
  const InputTree::Selection selection = tree.SelectPresent(reduction.select, reduction.exclude);
  const auto ours = ResolvedAxes::Make(a, tree, selection, reduction.across_leaves);
  const auto theirs = ResolvedAxes::Make(b, tree, selection, reduction.across_leaves);
  if (!ours.ok() || !theirs.ok()) return ours.status() == theirs.status();
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (!selection[node] || tree[node].tensor == nullptr) continue;
    const DimSet differing = ours->reduced(node) ^ theirs->reduced(node);
    if ((differing & FirstDims(tree[node].tensor->shape.size())) != 0) return false;
  }
  return true;
}

bool SameFill(const FillValue& a, const FillValue& b) {
  return a == b || (a && b && std::isnan(*a) && std::isnan(*b));
}

absl::Status CheckSameReduction(const Reduction& a, const Reduction& b, InputTree& tree) {
  const std::string name = b.name.empty() ? OpName(b.op) : b.name;
  const std::pair<const char*, bool> fields[] = {
      {"op", a.op == b.op},
      {"name", a.name == name},
      {"select", a.select == b.select},
      {"exclude", a.exclude == b.exclude},
      {"across_leaves", a.across_leaves == b.across_leaves},
      {"axes", SameDims(a.axes, b.axes, a, tree)},
      {"keepdim", a.keepdim == b.keepdim},
      {"skip_nan", a.skip_nan == b.skip_nan},
      {"correction", a.correction.value_or(1) == b.correction.value_or(1)},
      {"p", a.p.value_or(2) == b.p.value_or(2)},
      {"q", a.q == b.q && a.quantiles == b.quantiles},
      {"interpolation", a.interpolation.value_or(Interpolation::kLinear) ==
                            b.interpolation.value_or(Interpolation::kLinear)},
      {"approx", a.approx == b.approx},
      {"bias", a.bias.value_or(true) == b.bias.value_or(true)},
      {"fisher", a.fisher.value_or(true) == b.fisher.value_or(true)},
      {"edges", a.edges == b.edges},
      {"bins, and so in edges", a.bins.value_or(kDefaultBins) == b.bins.value_or(kDefaultBins)},
      {"range, and so in edges", a.range == b.range},
      {"k", a.k == b.k},
      {"largest", a.largest.value_or(true) == b.largest.value_or(true)},
      {"fill_value", !b.fill_value || SameFill(a.fill_value, b.fill_value)},
      {"ignore_weights", a.ignore_weights == b.ignore_weights},
      {"group_depth", a.group_depth == b.group_depth},
      {"group_separator", a.group_separator == b.group_separator},
      {"output_dtype", a.output_dtype == b.output_dtype},
      {"key_prefix", a.key_prefix == b.key_prefix},
      {"key_suffix", a.key_suffix == b.key_suffix},
  };
  for (const auto& [field, same] : fields) {
    if (same) continue;
    return Invalid("it belongs to different reductions than the first: its ", Quote(name),
                   " differs from ", Quote(a.name), " in ", field);
  }
  return absl::OkStatus();
}

absl::Status CheckSameQuestions(const Accumulator& accumulator, const Partial& partial,
                                InputTree& tree) {
  const std::vector<Reduction>& reductions = accumulator.reductions();
  if (partial.reductions.size() != reductions.size()) {
    return Invalid("it belongs to different reductions than the first: it has ",
                   partial.reductions.size(), ", not ", reductions.size());
  }
  if (partial.segments.has_value() != accumulator.segments().has_value()) {
    return Invalid("partials of segments cannot be merged with others");
  }
  for (size_t i = 0; i < reductions.size(); ++i) {
    TDREDUCE_RETURN_IF_ERROR(CheckSameReduction(reductions[i], partial.reductions[i], tree));
    if (partial.segments &&
        !SameDims(accumulator.segments()->axis, partial.segments->axis, reductions[i], tree)) {
      return Invalid("its segments lie along another axis than those of the first");
    }
  }
  return absl::OkStatus();
}

// Checks one of a partial's states, and with `merges` merges it. A state that several reductions
// share is in the partial once for each, and must be merged only once.
absl::Status MergeState(const Partial& partial, const PartialState& theirs, const Tensor& leaf,
                        const PositionMap& positions, bool merges, Accumulator::State& ours,
                        AccumulatorHost& host) {
  const StateOrigin origin{ours.array.statistic(), ours.weighted, leaf.dtype,
                           MakeLayout(leaf.shape, ours.dims).samples};
  if (ours.wide) return ImportWideStates(theirs.tensors, origin, positions, merges, ours, host);
  Shape shape = ours.shape;
  StateArray::Placement placement{.positions = positions, .cells = ours.array.cells()};
  if (partial.segments) {
    const int axis = std::countr_zero(ours.dims);
    const auto [outer, inner] = OuterAndInner(ours.shape, axis);
    shape[axis] = partial.segments->num_segments;
    placement.blocks = outer;
    placement.cells = partial.segments->num_segments * inner;
  }
  TDREDUCE_ASSIGN_OR_RETURN(
      const ImportedStates states,
      ImportedStates::Make(theirs.tensors, origin, shape, host.with_elements()));
  if (!merges || !host.with_elements()) return absl::OkStatus();
  placement.weight_exponent = states.weight_exponent();
  TDREDUCE_RETURN_IF_ERROR(ours.array.Merge(
      placement,
      [&](int64_t first, int64_t count, std::byte* tile) { states.Read(first, count, tile); }));
  return host.Yield(ours.array.cells());
}

absl::Status MergeStates(const Partial& partial, const InputTree& tree,
                         std::span<const Accumulator::Piece> pieces, Accumulator& accumulator) {
  using Key = std::tuple<std::string_view, int32_t, StateKind>;  // The second is our node.
  absl::flat_hash_map<Key, const PartialState*> states;
  for (const PartialState& state : partial.states) {
    states[{state.reduction, accumulator.input().Find(state.leaf).value_or(-1), state.kind}] =
        &state;
  }
  size_t expected = 0;
  for (const auto& [leaf, node, offset] : pieces) {
    const Tensor& tensor = *tree[node].tensor;
    int32_t merged = 0;  // A state's first use comes before that of any later state.
    for (const Accumulator::Use& use : leaf->uses) {
      const std::string& name = accumulator.reductions()[use.reduction].name;
      Accumulator::State& ours = leaf->states[use.state];
      const auto theirs = states.find(Key(name, leaf->node, ours.kind()));
      const bool merges = use.state == merged;
      if (merges) TDREDUCE_RETURN_IF_ERROR(accumulator.Update(*leaf, ours));
      const absl::Status status =
          theirs == states.end()
              ? Invalid("its state is missing")
              : MergeState(partial, *theirs->second, tensor,
                           accumulator.PositionsOf(*leaf, ours, tensor.shape, offset), merges, ours,
                           accumulator.host());
      if (!status.ok()) {
        return Within(absl::StrCat("reduction ", Quote(name), " of ", tree.Describe(node)), status);
      }
      merged += merges ? 1 : 0;
      ++expected;
    }
  }
  if (partial.states.size() == expected) return absl::OkStatus();
  return Invalid("it has ", partial.states.size(), " states; expected ", expected);
}

}  // namespace

absl::Status WithinPartial(int64_t number, const absl::Status& error) {
  return Within(absl::StrCat("partials[", number, "]"), error);
}

absl::Status PartialMerger::Add(const Partial& partial) {
  TDREDUCE_RETURN_IF_ERROR(host_.Yield(std::ssize(partial.states)));
  if (dim_ < 0) return Invalid("dim is ", dim_, "; expected 0 or more");
  if (dim_ != 0 && partial.segments && count_ == 0) {
    return Invalid("dim is ", dim_, ", but partials of segments are joined along their axis");
  }
  const int64_t number = count_++;
  const absl::Status status = Merge(partial);
  return status.ok() ? status : WithinPartial(number, status);
}

absl::Status PartialMerger::Begin(const Partial& first) {
  if (reductions_.empty()) reductions_ = first.reductions;
  TDREDUCE_ASSIGN_OR_RETURN(
      accumulator_, Accumulator::Make({std::move(reductions_), first.segments, dim_}, host_));
  return absl::OkStatus();
}

absl::Status PartialMerger::Merge(const Partial& partial) {
  if (partial.segments && partial.segments->num_segments < 0) {
    return Invalid("num_segments is ", partial.segments->num_segments);
  }
  if (!accumulator_) TDREDUCE_RETURN_IF_ERROR(Begin(partial));
  Accumulator& accumulator = *accumulator_;
  const std::vector<Reduction>& reductions = accumulator.reductions();
  for (size_t i = 0; i < std::min(reductions.size(), partial.reductions.size()); ++i) {
    if (!reductions[i].fill_value) accumulator.SetFillValue(i, partial.reductions[i].fill_value);
  }
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(partial.input));
  InputTree tree(partial.input);
  TDREDUCE_RETURN_IF_ERROR(CheckSameQuestions(accumulator, partial, tree));
  if (partial.segments) accumulator.RaiseSegments(partial.segments->num_segments);
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Accumulator::Piece> pieces,
                            accumulator.Join(tree, partial.weighted));
  int64_t bytes = 0;
  for (const Accumulator::Piece& piece : pieces) {
    for (const Accumulator::State& state : piece.leaf->states) bytes += state.missing_bytes();
  }
  TDREDUCE_RETURN_IF_ERROR(accumulator.Admit(bytes, {}));
  return MergeStates(partial, tree, pieces, accumulator);
}

absl::StatusOr<Accumulator*> PartialMerger::Finish() {
  if (!accumulator_) return Invalid("the request has no partials; expected at least one");
  for (int32_t node = 0; node < accumulator_->input().size(); ++node) {
    Accumulator::Leaf& leaf = accumulator_->leaf(node);
    for (Accumulator::State& state : leaf.states) {
      TDREDUCE_RETURN_IF_ERROR(accumulator_->Update(leaf, state));
    }
  }
  return &*accumulator_;
}

}  // namespace tdreduce
