#include "engine/partial/merge.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/partial/state_format.h"
#include "engine/plan/axes.h"
#include "engine/plan/program_builder.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// A partial whose input is part of the accumulator's.
struct JoinedPartial {
  InputTree tree;
  std::vector<Accumulator::Piece> pieces;
};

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
      {"bias", a.bias.value_or(true) == b.bias.value_or(true)},
      {"fisher", a.fisher.value_or(true) == b.fisher.value_or(true)},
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

absl::StatusOr<JoinedPartial> Join(const Partial& partial, Accumulator& accumulator) {
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(partial.input));
  JoinedPartial joined{InputTree(partial.input)};
  TDREDUCE_RETURN_IF_ERROR(CheckSameQuestions(accumulator, partial, joined.tree));
  TDREDUCE_ASSIGN_OR_RETURN(joined.pieces, accumulator.Join(joined.tree, partial.weighted));
  return joined;
}

// Checks one of a partial's states, and merges it unless a state that it shares already was.
absl::Status MergeState(const Partial& partial, const PartialState& theirs, const Tensor& leaf,
                        const PositionMap& positions, bool merges, Accumulator::State& ours,
                        AccumulatorHost& host) {
  ImportedStates::Description description{ours.array.statistic(), ours.shape, ours.weighted,
                                          leaf.dtype, MakeLayout(leaf.shape, ours.dims).samples};
  StateArray::Placement placement{.positions = positions, .cells = ours.array.cells()};
  if (partial.segments) {
    const int axis = std::countr_zero(ours.dims);
    const auto [outer, inner] = OuterAndInner(ours.shape, axis);
    description.shape[axis] = partial.segments->num_segments;
    placement.blocks = outer;
    placement.cells = partial.segments->num_segments * inner;
  }
  TDREDUCE_ASSIGN_OR_RETURN(
      const ImportedStates states,
      ImportedStates::Make(theirs.tensors, description, host.with_elements()));
  if (!merges || !host.with_elements()) return absl::OkStatus();
  placement.weight_exponent = states.weight_exponent();
  TDREDUCE_RETURN_IF_ERROR(ours.array.Merge(
      placement,
      [&](int64_t first, int64_t count, std::byte* tile) { states.Read(first, count, tile); }));
  return host.cancellation().Check();
}

absl::Status MergeStates(const Partial& partial, const JoinedPartial& joined,
                         Accumulator& accumulator) {
  using Key = std::tuple<std::string_view, int32_t, StateKind>;  // The second is our node.
  absl::flat_hash_map<Key, const PartialState*> states;
  for (const PartialState& state : partial.states) {
    states[{state.reduction, accumulator.input().Find(state.leaf).value_or(-1), state.kind}] =
        &state;
  }
  size_t expected = 0;
  for (const auto& [leaf, node, offset] : joined.pieces) {
    const Tensor& tensor = *joined.tree[node].tensor;
    int32_t merged = 0;  // A state's first use comes before that of any later state.
    for (const Accumulator::Use& use : leaf->uses) {
      const std::string& name = accumulator.reductions()[use.reduction].name;
      Accumulator::State& ours = leaf->states[use.state];
      const auto theirs = states.find(Key(name, leaf->node, KindOf(ours.array.statistic().family)));
      const bool merges = use.state == merged;
      const absl::Status status =
          theirs == states.end()
              ? Invalid("its state is missing")
              : MergeState(partial, *theirs->second, tensor,
                           accumulator.PositionsOf(*leaf, ours, tensor.shape, offset), merges, ours,
                           accumulator.host());
      if (!status.ok()) {
        return Within(absl::StrCat("reduction ", Quote(name), " of ", joined.tree.Describe(node)),
                      status);
      }
      merged += merges ? 1 : 0;
      ++expected;
    }
  }
  if (partial.states.size() == expected) return absl::OkStatus();
  return Invalid("it has ", partial.states.size(), " states; expected ", expected);
}

absl::Status WithinPartial(size_t index, const absl::Status& status) {
  return Within(absl::StrCat("partials[", index, "]"), status);
}

}  // namespace

absl::StatusOr<Accumulator> MergePartials(std::span<const Partial> partials, int64_t dim,
                                          AccumulatorHost& host,
                                          std::vector<Reduction> reductions) {
  if (partials.empty()) return Invalid("the request has no partials; expected at least one");
  if (reductions.empty()) reductions = partials.front().reductions;
  // States do not depend on the fill value, so one that any partial has serves all.
  for (const Partial& partial : partials) {
    for (size_t i = 0; i < std::min(reductions.size(), partial.reductions.size()); ++i) {
      if (!reductions[i].fill_value) reductions[i].fill_value = partial.reductions[i].fill_value;
    }
  }
  Accumulator::Options options{std::move(reductions), partials.front().segments, dim};
  if (dim < 0) return Invalid("dim is ", dim, "; expected 0 or more");
  if (dim != 0 && options.segments) {
    return Invalid("dim is ", dim, ", but partials of segments are joined along their axis");
  }
  for (size_t i = 0; i < partials.size() && options.segments; ++i) {
    const int64_t count = partials[i].segments ? partials[i].segments->num_segments : 0;
    if (count < 0) return WithinPartial(i, Invalid("num_segments is ", count));
    options.segments->num_segments = std::max(options.segments->num_segments, count);
  }
  absl::StatusOr<Accumulator> accumulator = Accumulator::Make(std::move(options), host);
  if (!accumulator.ok()) return WithinPartial(0, accumulator.status());

  // Positions depend on the size of the whole, so all are joined before any is merged.
  std::vector<JoinedPartial> all;
  all.reserve(partials.size());
  for (const Partial& partial : partials) {
    TDREDUCE_RETURN_IF_ERROR(host.cancellation().Check());
    absl::StatusOr<JoinedPartial> joined = Join(partial, *accumulator);
    if (!joined.ok()) return WithinPartial(all.size(), joined.status());
    all.push_back(*std::move(joined));
  }
  for (size_t i = 0; i < partials.size(); ++i) {
    const absl::Status status = MergeStates(partials[i], all[i], *accumulator);
    if (!status.ok()) return WithinPartial(i, status);
  }
  return accumulator;
}

}  // namespace tdreduce
