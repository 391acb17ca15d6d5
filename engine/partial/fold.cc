#include "engine/partial/fold.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "engine/partial/wide_states.h"
#include "engine/plan/program_builder.h"
#include "engine/plan/segment/segment_plan.h"
#include "engine/plan/wide.h"
#include "engine/stats/families.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// The memory that a state's step takes for each dim of its leaf, in the runs of the source, its
// mask and its weights.
constexpr int64_t kBytesPerStateDim = 96;
// The most that a batch holds of one leaf, or of one array of small states: the core cuts the rest.
constexpr int64_t kMostBytesInBatch = 4 << 20;

// The box of the leaf that has all samples of the cells from `first` to `last`, both included.
// Those cells must themselves form a box.
Box BoxOfCells(const Shape& shape, DimSet reduced, int64_t first, int64_t last) {
  Box box = Box::Whole(shape);
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (HasDim(reduced, dim)) continue;
    box.start[dim] = first % shape[dim];
    box.shape[dim] = last % shape[dim] - box.start[dim] + 1;
    first /= shape[dim];
    last /= shape[dim];
  }
  return box;
}

// How many of the part's elements at a time are also neighbours in the output.
int64_t ConsecutiveElements(const OutputPart& part) {
  return !part.runs.empty() && part.runs.back().stride == 1 ? part.runs.back().size : 1;
}

}  // namespace

int32_t AppendOutput(DType dtype, int64_t elements, Program& program) {
  program.outputs.push_back({program.output_block_bytes, dtype, elements});
  program.output_block_bytes += RoundUp(program.outputs.back().bytes(), kOutputAlignment);
  return static_cast<int32_t>(program.outputs.size() - 1);
}

absl::Status Fold::SetWeighting(InputTree& tree, const Weighting& weighting,
                                LayoutHistory* history) {
  tree_ = &tree;
  const std::optional<PartialSegments>& segments = accumulator_.segments();
  const OperandUse use{accumulator_.reductions(), segments ? &segments->axis : nullptr, history};
  TDREDUCE_RETURN_IF_ERROR(CheckReset(weighting, use));
  TDREDUCE_ASSIGN_OR_RETURN(
      mask_, AlignedOperand::Make(OperandRole::kMask, weighting.mask, tree, program_, use));
  TDREDUCE_ASSIGN_OR_RETURN(weights_, AlignedOperand::Make(OperandRole::kWeights, weighting.weights,
                                                           tree, program_, use));
  return absl::OkStatus();
}

void Fold::SetIndex(SegmentIndex index) {
  routing_ = index.AddTo(program_);
  index_ = std::move(index);
}

absl::Status Fold::Locate(const Accumulator::Piece& piece, const absl::Status& status) const {
  return status.ok() || piece.node == 0 ? status : Within(tree_->Describe(piece.node), status);
}

absl::StatusOr<StepSource> Fold::FiltersOf(const Accumulator::Piece& piece) {
  const bool weighted = std::ranges::any_of(piece.leaf->uses, [&](const Accumulator::Use& use) {
    return weights_.present() && !accumulator_.reductions()[use.reduction].ignore_weights;
  });
  absl::StatusOr<Broadcast> mask = mask_.Over(*tree_, piece.node);
  absl::StatusOr<Broadcast> weights = weighted ? weights_.Over(*tree_, piece.node) : Broadcast{};
  TDREDUCE_RETURN_IF_ERROR(Locate(piece, mask.ok() ? weights.status() : mask.status()));
  for (const Accumulator::State& state : piece.leaf->states) {
    if (!state.wide || !state.weighted) continue;
    TDREDUCE_RETURN_IF_ERROR(
        Locate(piece, CheckWideWeights(*state.wide, *weights, weights_.range())));
  }
  for (const Accumulator::Use& use : piece.leaf->uses) {
    if (!weighted || !NeedsWholeWeights(accumulator_.reductions()[use.reduction])) continue;
    TDREDUCE_RETURN_IF_ERROR(Locate(piece, weights_.CheckWhole(*tree_, piece.node)));
  }
  return StepSource{.mask = *std::move(mask), .weights = *std::move(weights)};
}

absl::StatusOr<Rows> Fold::RowsOf(const Accumulator::Piece& piece) {
  Rows rows{.elements = *(*tree_)[piece.node].tensor, .offset = piece.offset};
  if (piece.leaf->uses.empty() || (!mask_.present() && !weights_.present())) return rows;
  TDREDUCE_ASSIGN_OR_RETURN(const StepSource filters, FiltersOf(piece));
  if (filters.mask.present()) rows.mask = *mask_.Aligned(*tree_, piece.node);
  if (filters.weights.present()) rows.weights = *weights_.Aligned(*tree_, piece.node);
  return rows;
}

absl::Status Fold::Add(const Accumulator::Piece& piece, const Accumulator::States& states) {
  if (states.empty()) return absl::OkStatus();
  const Tensor& tensor = *(*tree_)[piece.node].tensor;
  const DimSet axis = piece.leaf->uses.front().dims;
  if (index_) {
    TDREDUCE_RETURN_IF_ERROR(Locate(piece, CheckSegmentRows(axis, tensor.shape, index_->rows())));
  }
  TDREDUCE_ASSIGN_OR_RETURN(StepSource source, FiltersOf(piece));
  if (index_ && mask_.present()) {
    TDREDUCE_RETURN_IF_ERROR(Locate(
        piece, index_->CheckMask(*mask_.Aligned(*tree_, piece.node), std::countr_zero(axis))));
  }
  return Add(*piece.leaf, states, tensor, piece.offset, std::move(source), weights_.range());
}

absl::Status Fold::Add(const Accumulator::Leaf& leaf, const Accumulator::States& states,
                       const Rows& rows) {
  const Value input = rows.elements;
  const Weighting weighting{rows.mask, rows.weights};
  InputTree tree(input);
  TDREDUCE_ASSIGN_OR_RETURN(
      const AlignedOperand mask,
      AlignedOperand::Make(OperandRole::kMask, weighting.mask, tree, program_));
  TDREDUCE_ASSIGN_OR_RETURN(
      const AlignedOperand weights,
      AlignedOperand::Make(OperandRole::kWeights, weighting.weights, tree, program_));
  return Add(leaf, states, rows.elements, rows.offset,
             {.mask = *mask.Over(tree, 0), .weights = *weights.Over(tree, 0)}, weights.range());
}

absl::Status Fold::Add(const Accumulator::Leaf& leaf, const Accumulator::States& states,
                       const Tensor& tensor, int64_t offset, StepSource source,
                       const WeightRange& range) {
  if (tensor.elements() == 0 || (routing_ && routing_->segments == 0)) return absl::OkStatus();
  const int64_t bytes = PlanningBytes(tensor, states);
  TDREDUCE_RETURN_IF_ERROR(accumulator_.host().Reserve(bytes, Lifetime::kCall));
  reserved_bytes_ += bytes;
  if (routing_ && program_.routings.empty()) program_.routings.push_back(*routing_);
  source.input = AddInput(tensor, program_);

  // States over the same dims and with the same weights share a step, and so a pass over memory.
  absl::InlinedVector<std::tuple<DimSet, bool, int>, 2> steps;
  for (Accumulator::State* const each : states) {
    Accumulator::State& state = *each;
    if (state.rescaled) TDREDUCE_RETURN_IF_ERROR(range.CheckRescaling());
    const int exponent = state.rescaled ? range.exponent() : 0;
    StepSource own = source;
    if (!state.weighted) own.weights = {};
    own.weights.scale = Scaled(1.0, -exponent);
    own.layout = MakeLayout(tensor.shape, state.dims);
    deliveries_.push_back(
        {&leaf,
         &state,
         static_cast<int32_t>(program_.outputs.size()),
         {accumulator_.PositionsOf(leaf, state, tensor.shape, offset), exponent}});
    if (state.wide) {
      AddWide(state, std::move(own));
      continue;
    }
    const auto key = std::tuple(state.dims, state.weighted, exponent);
    const int64_t step = std::ranges::find(steps, key) - steps.begin();
    if (step == std::ssize(steps)) {
      steps.push_back(key);
      if (routing_) {
        program_.segment_steps.push_back(SegmentStepOf(tensor.shape, state.dims, std::move(own)));
      } else {
        program_.reduce_steps.push_back({own.layout.cells, own.layout.samples, {std::move(own)}});
      }
    }
    const int64_t from_end = step - std::ssize(steps);
    if (routing_) {
      AddSinks(state.array, program_.segment_steps.end()[from_end]);
    } else {
      AddSinks(state.array, program_.reduce_steps.end()[from_end]);
    }
  }
  return absl::OkStatus();
}

void Fold::AddWide(const Accumulator::State& state, StepSource source) {
  const Shape shape = {state.cells(), state.wide->traits().words};
  const int32_t output = AppendOutput(DType::kInt64, shape[0] * shape[1], program_);
  program_.wide_reductions.push_back(
      {{state.cells(), source.layout.samples, {std::move(source)}, state.wide},
       {{WideSink::kState, output, MakeLayout(shape, 0b10)}}});
}

SegmentStep Fold::SegmentStepOf(const Shape& shape, DimSet dims, StepSource source) const {
  const auto [outer, inner] = OuterAndInner(shape, std::countr_zero(dims));
  return {0, outer, routing_->routed_rows, inner, std::move(source)};
}

template <class Step>
void Fold::AddSinks(const StateArray& array, Step& step) {
  const Family family = array.statistic().family;
  const DType dtype = VisitFamily(family, []<class F>(F) {
    return std::is_integral_v<typename F::Result> ? DType::kInt64 : DType::kFloat64;
  });
  const auto statistic = static_cast<int32_t>(step.statistics.size());
  step.statistics.push_back(array.statistic());
  for (int64_t word = 0; word < StateBytes(family) / kWordBytes; ++word) {
    step.sinks.push_back({statistic,
                          AppendOutput(dtype, array.cells(), program_),
                          {.kind = Finish::kWord, .word = static_cast<uint8_t>(word)}});
  }
}

absl::Status Fold::Run() {
  if (deliveries_.empty()) return absl::OkStatus();
  return accumulator_.host().Run(program_, [&](const OutputPart& part) { return Deliver(part); });
}

absl::Status Fold::Deliver(const OutputPart& part) {
  Delivery& delivery =
      *(std::ranges::upper_bound(deliveries_, part.output, {}, &Delivery::first_output) - 1);
  Accumulator::State& state = *delivery.state;
  if (state.wide) return DeliverWide(part, delivery);
  const int64_t words = StateBytes(state.array.statistic().family) / kWordBytes;
  const int64_t arrived = part.output - delivery.first_output;
  const int64_t cells = part.count();
  const int64_t column_bytes = cells * kWordBytes;
  if (arrived == 0) {
    TDREDUCE_ASSIGN_OR_RETURN(delivery.words, accumulator_.host().Lend((words - 1) * column_bytes));
  }
  if (arrived < words - 1) {
    std::memcpy(delivery.words.get() + arrived * column_bytes, part.elements, column_bytes);
    return absl::OkStatus();
  }

  const SharedBlock columns = std::move(delivery.words);
  TDREDUCE_RETURN_IF_ERROR(accumulator_.Update(*delivery.leaf, state));
  StateArray::Placement placement = delivery.placement;
  placement.cells = ConsecutiveElements(part);
  for (int64_t done = 0; done < cells; done += placement.cells) {
    const auto read = [&](int64_t first, int64_t count, std::byte* states) {
      for (int64_t word = 0; word < words; ++word) {
        const std::byte* const from =
            (word < arrived ? columns.get() + word * column_bytes : part.elements) +
            (done + first) * kWordBytes;
        for (int64_t i = 0; i < count; ++i) {
          std::memcpy(states + (i * words + word) * kWordBytes, from + i * kWordBytes, kWordBytes);
        }
      }
    };
    placement.first = part.offset + OffsetOf(part.runs, done);
    TDREDUCE_RETURN_IF_ERROR(state.array.Merge(placement, read));
  }
  return absl::OkStatus();
}

// A part holds whole states. Those within its last run are neighbours, and are merged in one call.
absl::Status Fold::DeliverWide(const OutputPart& part, const Delivery& delivery) {
  Accumulator::State& state = *delivery.state;
  TDREDUCE_RETURN_IF_ERROR(accumulator_.Update(*delivery.leaf, state));
  const int64_t words = state.wide->traits().words;
  const int64_t run = ConsecutiveElements(part);
  for (int64_t done = 0, count = part.count(); done < count; done += run) {
    MergeWideStates(part.elements + done * kWordBytes, delivery.placement.positions,
                    (part.offset + OffsetOf(part.runs, done)) / words, run / words, state);
  }
  return absl::OkStatus();
}

// For each state, a step with a sink and an output for each word, in vectors that may be half
// empty, and a backend's task.
int64_t PlanningBytes(const Tensor& leaf, const Accumulator::States& states) {
  int64_t bytes = std::ssize(states) * (kBytesPerStateDim * std::ssize(leaf.shape) + 256);
  for (const Accumulator::State* state : states) {
    const int64_t words = StateBytes(state->array.statistic().family) / kWordBytes;
    bytes += 2 * (sizeof(SegmentStep) + words * (sizeof(StepSink) + sizeof(OutputBuffer)));
  }
  return bytes;
}

void AddLoad(const Tensor& leaf, const Accumulator::States& states, PieceLoad& load) {
  const auto add = [&](int64_t bytes, bool is_cut) {
    load.bytes += static_cast<double>(is_cut ? std::min(bytes, kMostBytesInBatch) : bytes);
  };
  if (leaf.data == nullptr) add(leaf.bytes(), /*is_cut=*/true);
  for (const Accumulator::State* state : states) {
    const WideTraits traits = state->wide ? state->wide->traits() : WideTraits();
    load.work += static_cast<double>(leaf.elements()) / traits.variables * traits.work_per_sample;
    add(state->bytes(), /*is_cut=*/state->wide == nullptr);
  }
}

absl::Status FoldDeferred(Accumulator& accumulator, const Accumulator::Leaf& leaf,
                          const Accumulator::States& states) {
  std::vector<Rows> deferred;
  for (Accumulator::State* state : states) deferred = std::exchange(state->deferred, {});
  // Each piece of rows has a program of its own: the steps of one program may deliver in any order,
  // and the order of merging must be fixed.
  for (Rows& waiting : deferred) {
    const Rows rows = std::move(waiting);
    Fold fold(accumulator);
    TDREDUCE_RETURN_IF_ERROR(fold.Add(leaf, states, rows));
    TDREDUCE_RETURN_IF_ERROR(fold.Run());
  }
  return absl::OkStatus();
}

absl::StatusOr<Accumulator::State> FoldDeferredCells(Accumulator& accumulator,
                                                     const Accumulator::Leaf& leaf,
                                                     const Accumulator::State& state, int64_t first,
                                                     int64_t count) {
  Accumulator::State part{state.dims,
                          state.weighted,
                          state.rescaled,
                          {count},
                          StateArray(state.array.statistic(), count, nullptr)};
  for (const Rows& rows : state.deferred) {
    const Box box = BoxOfCells(rows.elements.shape, state.dims, first, first + count - 1);
    TDREDUCE_ASSIGN_OR_RETURN(const Rows cropped, CropRows(rows, box, accumulator.host()));
    Fold fold(accumulator);
    TDREDUCE_RETURN_IF_ERROR(fold.Add(leaf, {&part}, cropped));
    TDREDUCE_RETURN_IF_ERROR(fold.Run());
  }
  return part;
}

absl::StatusOr<Accumulator> Accumulate(const Value& input, std::vector<Reduction> reductions,
                                       const Weighting& weighting, const Segments* segments,
                                       AccumulatorHost& host) {
  Accumulator::Options options{std::move(reductions)};
  std::optional<SegmentIndex> index;
  if (segments != nullptr) {
    const Reserve reserve = [&](int64_t bytes) { return host.Reserve(bytes, Lifetime::kPiece); };
    TDREDUCE_ASSIGN_OR_RETURN(index,
                              SegmentIndex::Make(*segments, weighting.mask.has_value(), reserve));
    options.segments = {segments->axis, index->count()};
  }
  TDREDUCE_ASSIGN_OR_RETURN(Accumulator accumulator, Accumulator::Make(std::move(options), host));
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  InputTree tree(input);
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Accumulator::Piece> pieces,
                            accumulator.Join(tree, weighting.weights.has_value()));
  Fold fold(accumulator);
  TDREDUCE_RETURN_IF_ERROR(fold.SetWeighting(tree, weighting));
  if (index) fold.SetIndex(*std::move(index));
  PieceLoad load;
  int64_t bytes = 0;
  int64_t largest_bytes = 0;
  for (const Accumulator::Piece& piece : pieces) {
    Accumulator::States states;
    for (Accumulator::State& state : piece.leaf->states) {
      states.push_back(&state);
      bytes += state.bytes();
      largest_bytes = std::max(largest_bytes, state.bytes());
    }
    TDREDUCE_RETURN_IF_ERROR(fold.Add(piece, states));
    AddLoad(*tree[piece.node].tensor, states, load);
  }
  // The largest state counts twice, since each exists beside its tensors while it is exported.
  TDREDUCE_RETURN_IF_ERROR(accumulator.Admit(bytes + largest_bytes, load));
  TDREDUCE_RETURN_IF_ERROR(fold.Run());
  return accumulator;
}

}  // namespace tdreduce
