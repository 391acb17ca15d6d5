#include "engine/partial/accumulator.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "engine/partial/state_format.h"
#include "engine/partial/wide_states.h"
#include "engine/plan/axes.h"
#include "engine/plan/lowering.h"
#include "engine/plan/program_builder.h"
#include "engine/plan/recipe.h"
#include "engine/plan/segment/segment_plan.h"
#include "engine/plan/weights.h"
#include "engine/plan/wide.h"
#include "engine/stats/families.h"
#include "engine/stats/wide/histogram.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

constexpr DimSet kAllLoose = ~DimSet{0};
// The memory of a Use and its State, doubled since vectors may be half empty.
constexpr int64_t kBytesPerUse = 2 * (sizeof(Accumulator::Use) + sizeof(Accumulator::State));
// The memory of one node of a piece: in its tree, in the lists that match it with ours, and in its
// mask and weights.
constexpr int64_t kBytesPerPieceNode = 256;

// The statistics that the reduction can need of a leaf. Alone, that is the one for its dtype.
// Pooled, it may yet be promoted: to float64, or as an integer to a wider integer.
absl::StatusOr<absl::InlinedVector<Statistic, 2>> StatisticsFor(const Reduction& reduction,
                                                                DType dtype, bool weighted) {
  // Without fill_value, which has to fit only the promoted dtype.
  const Reduction bare{.op = reduction.op,
                       .skip_nan = reduction.skip_nan && IsFloat(dtype),
                       .p = reduction.p,
                       .output_dtype = reduction.output_dtype};
  TDREDUCE_ASSIGN_OR_RETURN(const Recipe own, MakeRecipe(bare, dtype, weighted));
  if (!reduction.across_leaves) return {{own.statistic}};

  // With an integer output no leaf is a float, but extrema of narrow integers are held as such.
  const bool stays_integer =
      !IsFloat(dtype) && !IsFloat(bare.output_dtype.value_or(DType::kFloat64));
  TDREDUCE_ASSIGN_OR_RETURN(
      const Recipe real,
      MakeRecipe(bare, stays_integer ? DType::kInt32 : DType::kFloat64, weighted));
  if (IsFloat(dtype)) return {{real.statistic}};
  TDREDUCE_ASSIGN_OR_RETURN(
      const Recipe whole,
      MakeRecipe(bare, dtype == DType::kUInt64 ? dtype : DType::kInt64, weighted));
  if (whole.statistic.family == real.statistic.family) return {{whole.statistic}};
  return {{whole.statistic, real.statistic}};
}

absl::Status CheckStreamable(const Reduction& reduction) {
  const Op op = reduction.op;
  if (Takes(op, OpInfo::kBins) && Histogram::NeedsRange(reduction)) {
    return Invalid("a stream or a partial result reads its data only once, so it cannot find the ",
                   "range of a histogram first; give a range, or the edges");
  }
  if (!KeepsShape(op)) return absl::OkStatus();
  return Invalid(OpName(op), " gives a result as long as its input, so it cannot be streamed; ",
                 "cut the input along a dim that it does not run over, and make a call for each");
}

}  // namespace

absl::Status CheckMergeable(std::span<const Reduction> reductions) {
  for (const Reduction& reduction : reductions) {
    if (IsMergeable(reduction)) continue;
    return Invalid(OpName(reduction.op), " needs all its data at once, so it has no partial result",
                   Takes(reduction.op, OpInfo::kApprox) ? "; with approx it has one" : "");
  }
  return absl::OkStatus();
}

int64_t Accumulator::State::cell_bytes() const {
  return wide ? wide->traits().bytes() : StateBytes(array.statistic().family);
}

StateKind Accumulator::State::kind() const {
  return wide ? KindOf(wide->traits().family) : KindOf(array.statistic().family);
}

absl::InlinedVector<DimSet, 2> Accumulator::Leaf::StateDims() const {
  absl::InlinedVector<DimSet, 2> all;
  for (const State& state : states) {
    if (std::ranges::count(all, state.dims) == 0) all.push_back(state.dims);
  }
  return all;
}

Accumulator::States Accumulator::Leaf::StatesOver(DimSet dims) {
  States found;
  for (State& state : states) {
    if (state.dims == dims) found.push_back(&state);
  }
  return found;
}

absl::StatusOr<Accumulator> Accumulator::Make(Options options, AccumulatorHost& host) {
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<std::string> names, NamesOf(options.reductions));
  if (!options.streams) TDREDUCE_RETURN_IF_ERROR(CheckMergeable(options.reductions));
  for (size_t i = 0; i < names.size(); ++i) {
    Reduction& reduction = options.reductions[i];
    reduction.name = std::move(names[i]);
    absl::Status status = CheckStreamable(reduction);
    status.Update(CheckOptions(reduction, /*has_weights=*/false));
    if (options.segments && IsWide(reduction)) {
      status = Invalid(OpName(reduction.op), reduction.approx ? " with approx" : "",
                       " is not available for segments");
    }
    if (!status.ok()) return Within("reduction " + Quote(reduction.name), status);
  }
  Accumulator accumulator(std::move(options), host);
  for (const Reduction& reduction : accumulator.reductions()) {
    accumulator.wide_reductions_.push_back(
        IsWide(reduction) ? std::make_shared<Reduction>(reduction) : nullptr);
  }
  return accumulator;
}

absl::Status Accumulator::Admit(int64_t bytes, const PieceLoad& load) const {
  absl::Status status = host_->Admit(bytes, load);
  if (!absl::IsResourceExhausted(status) || !widest_) return status;
  return Within("with " + widest_->Describe() + " for each cell", status);
}

absl::StatusOr<std::vector<Accumulator::Piece>> Accumulator::Join(InputTree& piece, bool weighted) {
  TDREDUCE_RETURN_IF_ERROR(CheckWeighting(piece, weighted));
  TDREDUCE_RETURN_IF_ERROR(host_->Reserve(piece.size() * kBytesPerPieceNode, Lifetime::kPiece));
  const int32_t first_new = input_.size();
  const Reserve reserve_node = [&](int64_t bytes) {
    return host_->Reserve(bytes + int64_t{sizeof(Leaf)}, Lifetime::kCall);
  };
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<int32_t> ours, input_.Match(piece, reserve_node));

  for (int32_t node = first_new; node < input_.size(); ++node) leaves_.push_back({node});
  for (int32_t i = 0; i < std::ssize(reductions()) && input_.size() > first_new; ++i) {
    TDREDUCE_RETURN_IF_ERROR(host_->Yield(piece.size()));
    const absl::Status status = AddUses(i, piece, ours, first_new);
    if (!status.ok()) return Within("reduction " + Quote(reductions()[i].name), status);
  }

  std::vector<Piece> pieces;
  pieces.reserve(piece.size());
  for (int32_t node = 0; node < piece.size(); ++node) {
    Leaf& leaf = leaves_[ours[node]];
    if (leaf.node >= first_new) input_.SetSeam(leaf.node, SeamOf(leaf));
    const Tensor* tensor = piece[node].tensor;
    absl::StatusOr<int64_t> offset =
        input_.Extend(leaf.node, tensor != nullptr ? tensor->shape : piece[node].dict->batch_size);
    const absl::Status status = offset.ok() ? CheckCut(leaf) : offset.status();
    if (!status.ok()) return Within(piece.Describe(node), status);
    if (tensor != nullptr) pieces.push_back({&leaf, node, *offset});
  }
  return pieces;
}

absl::Status Accumulator::CheckWeighting(const InputTree& piece, bool weighted) {
  if (input_.size() > 0) {
    if (weighted == weighted_) return absl::OkStatus();
    return Invalid(weighted ? "it has weights, but those before it had none"
                            : "it has no weights, but those before it had");
  }
  weighted_ = weighted;
  for (const Reduction& reduction : reductions()) {
    const absl::Status status = CheckReduction(reduction, weighted, piece.root().dict != nullptr);
    if (!status.ok()) return Within("reduction " + Quote(reduction.name), status);
  }
  return absl::OkStatus();
}

absl::Status Accumulator::AddUses(int32_t reduction, InputTree& piece,
                                  const std::vector<int32_t>& ours, int32_t first_new) {
  const Reduction& asked = reductions()[reduction];
  const InputTree::Selection selection = piece.SelectPresent(asked.select, asked.exclude);
  TDREDUCE_ASSIGN_OR_RETURN(const ResolvedAxes axes,
                            ResolvedAxes::Make(segments() ? segments()->axis : asked.axes, piece,
                                               selection, asked.across_leaves));
  for (int32_t node = 0; node < piece.size(); ++node) {
    const Tensor* tensor = piece[node].tensor;
    if (!selection[node] || tensor == nullptr || ours[node] < first_new) continue;
    const absl::Status status = AddUse(
        reduction, axes.reduced(node) & FirstDims(tensor->shape.size()), leaves_[ours[node]]);
    if (!status.ok()) return node == 0 ? status : Within(piece.Describe(node), status);
  }
  return absl::OkStatus();
}

absl::Status Accumulator::AddUse(int32_t reduction, DimSet dims, Leaf& leaf) {
  const Reduction& asked = reductions()[reduction];
  const JoinedInput::Node& node = input_[leaf.node];
  if (IsWide(asked) && IgnoresSamples(asked)) return absl::OkStatus();
  if (segments()) TDREDUCE_RETURN_IF_ERROR(CheckSegmentAxis(dims, node.shape));
  if (options_.streams && !node.shape.empty() && !HasDim(dims, 0)) {
    return Invalid("dim 0 of shape ", FormatShape(node.shape), " is kept, but a stream must ",
                   "reduce it; send such rows in Reduce calls, and concatenate the results");
  }
  if (++uses_ > kMaxResultEntries) {
    return TooLarge("reductions times entries are over the limit of ", kMaxResultEntries);
  }
  TDREDUCE_RETURN_IF_ERROR(host_->Reserve(kBytesPerUse, Lifetime::kCall));
  if (!IsMergeable(asked)) {
    leaf.uses.push_back({reduction, -1, dims});
    return absl::OkStatus();
  }
  const bool weighted = weighted_ && !asked.ignore_weights;
  if (IsWide(asked)) {
    TDREDUCE_ASSIGN_OR_RETURN(const int32_t state, WideStateFor(reduction, dims, weighted, leaf));
    leaf.uses.push_back({reduction, state, dims});
    return absl::OkStatus();
  }
  TDREDUCE_ASSIGN_OR_RETURN(const auto statistics, StatisticsFor(asked, *node.dtype, weighted));
  for (const Statistic& statistic : statistics) {
    TDREDUCE_ASSIGN_OR_RETURN(
        const int32_t state,
        StateFor(statistic, dims, weighted, weighted && RescalesWeights(asked.op), leaf));
    leaf.uses.push_back({reduction, state, dims});
  }
  return absl::OkStatus();
}

absl::StatusOr<int32_t> Accumulator::StateFor(const Statistic& statistic, DimSet dims,
                                              bool weighted, bool rescaled, Leaf& leaf) {
  const auto known = std::ranges::find_if(leaf.states, [&](const State& state) {
    return state.dims == dims && state.weighted == weighted && state.rescaled == rescaled &&
           !state.wide && state.array.statistic() == statistic;
  });
  const auto index = static_cast<int32_t>(known - leaf.states.begin());
  if (known != leaf.states.end()) return index;

  Shape shape = ReducedShape(input_[leaf.node].shape, dims, /*keepdim=*/segments().has_value());
  if (segments()) shape[std::countr_zero(dims)] = segments()->num_segments;
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t cells, CountCells(shape));
  leaf.states.push_back(
      {dims, weighted, rescaled, std::move(shape), StateArray(statistic, cells, nullptr)});
  return index;
}

absl::StatusOr<int32_t> Accumulator::WideStateFor(int32_t reduction, DimSet dims, bool weighted,
                                                  Leaf& leaf) {
  const JoinedInput::Node& node = input_[leaf.node];
  TDREDUCE_ASSIGN_OR_RETURN(
      std::shared_ptr<const WideStatistic> statistic,
      MakeWideStatistic(wide_reductions_[reduction], *node.dtype, node.shape, dims, weighted));
  const auto known = std::ranges::find_if(leaf.states, [&](const State& state) {
    return state.dims == dims && state.weighted == weighted && state.wide &&
           state.wide->SharesState(*statistic);
  });
  const auto index = static_cast<int32_t>(known - leaf.states.begin());
  if (known != leaf.states.end()) return index;

  const WideTraits& traits = statistic->traits();
  Shape shape = ReducedShape(node.shape, dims, /*keepdim=*/false);
  if (traits.is_multivariate) shape.pop_back();
  Shape of_words = shape;
  of_words.push_back(traits.words);
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t words, CountCells(of_words));
  if (!widest_ || widest_->traits().words < traits.words) widest_ = statistic;
  leaf.states.push_back({.dims = dims,
                         .weighted = weighted,
                         .shape = std::move(shape),
                         .array = StateArray({}, words / traits.words, nullptr),
                         .wide = std::move(statistic)});
  return index;
}

absl::StatusOr<int64_t> Accumulator::CountCells(const Shape& shape) {
  const absl::StatusOr<int64_t> cells = CheckedElements(shape);
  cells_ += cells.value_or(0);
  if (cells.ok() && cells_ <= kMaxElements) return *cells;
  return TooLarge("states of shape ", FormatShape(shape), " are over the limit of ", kMaxElements,
                  " elements in all");
}

// When positions or segments have shifted, the states move to new memory. That costs only as much
// as the merge that follows, so merging many pieces stays linear.
absl::Status Accumulator::Update(const Leaf& leaf, State& state) {
  const JoinedInput::Node& whole = input_[leaf.node];
  const int64_t span = PositionsOf(leaf, state, whole.shape, 0).whole_span;
  const int axis = std::countr_zero(state.dims);
  const bool has_more_segments = segments() && state.shape[axis] != segments()->num_segments;
  if (state.memory != nullptr && span == state.span && !has_more_segments) return absl::OkStatus();

  const StateArray old = state.array;
  StateArray::Placement placement{{0, state.span, span}, old.weight_exponent(), 1, old.cells()};
  int64_t cells = old.cells();
  if (has_more_segments) {
    const auto [outer, inner] = OuterAndInner(state.shape, axis);
    placement.blocks = outer;
    placement.cells = state.shape[axis] * inner;
    state.shape[axis] = segments()->num_segments;
    cells_ -= cells;
    TDREDUCE_ASSIGN_OR_RETURN(cells, CountCells(state.shape));
  }
  const int64_t bytes = state.cell_bytes();
  absl::StatusOr<SharedBlock> memory = SharedBlock();
  if (host_->with_elements()) memory = host_->Lend(cells * bytes);
  if (!memory.ok()) return Within("states of shape " + FormatShape(state.shape), memory.status());
  const SharedBlock old_memory = std::exchange(state.memory, *std::move(memory));
  state.span = span;
  if (state.wide) {
    if (state.memory != nullptr) std::memset(state.memory.get(), 0, state.bytes());
    if (old_memory != nullptr)
      MergeWideStates(old_memory.get(), placement.positions, 0, cells, state);
    return absl::OkStatus();
  }
  state.array = StateArray(old.statistic(), cells, state.memory.get());
  if (old_memory == nullptr) return absl::OkStatus();
  return state.array.Merge(placement, [&](int64_t first, int64_t count, std::byte* states) {
    std::memcpy(states, old.data() + first * bytes, count * bytes);
  });
}

JoinedInput::Seam Accumulator::SeamOf(const Leaf& leaf) const {
  if (segments()) {
    if (leaf.uses.empty()) return {.loose = kAllLoose, .follows = true};
    return {std::countr_zero(leaf.uses.front().dims)};
  }
  // Pieces may differ in size on a dim that every use reduces, as if padded with elements that are
  // left out. That would shift positions, so a positioned state allows no such dim.
  DimSet loose = kAllLoose;
  for (const Use& use : leaf.uses) {
    const bool positioned = use.state >= 0 && leaf.states[use.state].positioned();
    loose &= positioned ? 0 : use.dims;
  }
  return {options_.dim, loose};
}

// Refuses the second piece of a leaf unless every use reduces the seam. Later pieces need no check.
absl::Status Accumulator::CheckCut(const Leaf& leaf) const {
  const JoinedInput::Node& node = input_[leaf.node];
  if (node.pieces != 2 || leaf.uses.empty()) return absl::OkStatus();
  const int64_t dim = node.seam.dim;
  if (dim >= std::ssize(node.shape)) {
    return Invalid("it comes twice, but the shape ", FormatShape(node.shape), " has no dim ", dim,
                   " to join the pieces along");
  }
  for (const Use& use : leaf.uses) {
    if (HasDim(use.dims, dim)) continue;
    return Invalid("reduction ", Quote(reductions()[use.reduction].name), " keeps dim ", dim,
                   ", so its pieces along that dim cannot be merged; concatenate their results");
  }
  return absl::OkStatus();
}

PositionMap Accumulator::PositionsOf(const Leaf& leaf, const State& state, const Shape& shape,
                                     int64_t offset) const {
  const JoinedInput::Node& whole = input_[leaf.node];
  const int64_t dim = whole.seam.dim;
  // A leaf that does not reduce the seam comes only once.
  if (!state.positioned() || dim >= std::ssize(shape) || !HasDim(state.dims, dim)) {
    return {};
  }
  int64_t inner = 1;
  for (size_t later = dim + 1; later < shape.size(); ++later) {
    if (HasDim(state.dims, later)) inner *= shape[later];
  }
  if ((state.dims & FirstDims(dim)) == 0) return {offset * inner};
  return {offset * inner, shape[dim] * inner, whole.shape[dim] * inner};
}

}  // namespace tdreduce
