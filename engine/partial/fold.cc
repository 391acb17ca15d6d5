#include "engine/partial/fold.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "engine/plan/program_builder.h"
#include "engine/plan/segment_plan.h"
#include "engine/stats/families.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// A step with a sink and an output for each word of the state, in vectors that may be half empty,
// and a backend's task.
int64_t PlanningBytes(const Accumulator::State& state) {
  const int64_t words = StateBytes(state.array.statistic().family) / kWordBytes;
  return 2 * (sizeof(SegmentStep) + words * (sizeof(StepSink) + sizeof(OutputBuffer))) + 256;
}
// In the layout of a source, its mask and its weights.
constexpr int64_t kBytesPerDim = 96;

}  // namespace

absl::Status Fold::SetWeighting(InputTree& tree, const Weighting& weighting,
                                LayoutHistory* history) {
  tree_ = &tree;
  const std::optional<PartialSegments>& segments = accumulator_.segments();
  const OperandUse use{accumulator_.reductions(), segments ? &segments->axis : nullptr, history};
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
  const bool weighted = std::ranges::any_of(piece.leaf->states, &Accumulator::State::weighted);
  absl::StatusOr<Broadcast> mask = mask_.Over(*tree_, piece.node);
  absl::StatusOr<Broadcast> weights = weighted ? weights_.Over(*tree_, piece.node) : Broadcast{};
  TDREDUCE_RETURN_IF_ERROR(Locate(piece, mask.ok() ? weights.status() : mask.status()));
  for (const Accumulator::Use& use : piece.leaf->uses) {
    if (!weighted || !NeedsWholeWeights(accumulator_.reductions()[use.reduction])) continue;
    TDREDUCE_RETURN_IF_ERROR(Locate(piece, weights_.CheckWhole(*tree_, piece.node)));
  }
  return StepSource{.mask = *std::move(mask), .weights = *std::move(weights)};
}

absl::StatusOr<Rows> Fold::RowsOf(const Accumulator::Piece& piece) {
  Rows rows{.elements = *(*tree_)[piece.node].tensor, .offset = piece.offset};
  if (!mask_.present() && !weights_.present()) return rows;
  TDREDUCE_ASSIGN_OR_RETURN(const StepSource filters, FiltersOf(piece));
  if (filters.mask.present()) rows.mask = *mask_.Aligned(*tree_, piece.node);
  if (filters.weights.present()) rows.weights = *weights_.Aligned(*tree_, piece.node);
  return rows;
}

absl::Status Fold::Add(const Accumulator::Piece& piece) {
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
  return Add(*piece.leaf, tensor, piece.offset, std::move(source), weights_.range());
}

absl::Status Fold::Add(Accumulator::Leaf& leaf, const Rows& rows) {
  const Value input = rows.elements;
  const Weighting weighting{rows.mask, rows.weights};
  InputTree tree(input);
  TDREDUCE_ASSIGN_OR_RETURN(
      const AlignedOperand mask,
      AlignedOperand::Make(OperandRole::kMask, weighting.mask, tree, program_));
  TDREDUCE_ASSIGN_OR_RETURN(
      const AlignedOperand weights,
      AlignedOperand::Make(OperandRole::kWeights, weighting.weights, tree, program_));
  return Add(leaf, rows.elements, rows.offset,
             {.mask = *mask.Over(tree, 0), .weights = *weights.Over(tree, 0)}, weights.range());
}

absl::Status Fold::Add(Accumulator::Leaf& leaf, const Tensor& tensor, int64_t offset,
                       StepSource source, const WeightRange& range) {
  if (tensor.elements() == 0 || leaf.states.empty() || (routing_ && routing_->segments == 0)) {
    return absl::OkStatus();
  }
  int64_t bytes = std::ssize(leaf.states) * kBytesPerDim * std::ssize(tensor.shape);
  for (const Accumulator::State& state : leaf.states) bytes += PlanningBytes(state);
  TDREDUCE_RETURN_IF_ERROR(accumulator_.host().Reserve(bytes, Lifetime::kPiece));
  if (routing_ && program_.routings.empty()) program_.routings.push_back(*routing_);
  source.input = AddInput(tensor, program_);

  // States over the same dims and with the same weights share a step, and so a pass over memory.
  absl::InlinedVector<std::tuple<DimSet, bool, int>, 2> steps;
  for (Accumulator::State& state : leaf.states) {
    if (state.rescaled) TDREDUCE_RETURN_IF_ERROR(range.CheckRescaling());
    const int exponent = state.rescaled ? range.exponent() : 0;
    const auto key = std::tuple(state.dims, state.weighted, exponent);
    const int64_t step = std::ranges::find(steps, key) - steps.begin();
    if (step == std::ssize(steps)) {
      steps.push_back(key);
      StepSource own = source;
      if (!state.weighted) own.weights = {};
      own.weights.scale = Scaled(1.0, -exponent);
      own.layout = MakeLayout(tensor.shape, state.dims);
      if (routing_) {
        program_.segment_steps.push_back(SegmentStepOf(tensor.shape, state.dims, std::move(own)));
      } else {
        program_.reduce_steps.push_back({own.layout.cells, own.layout.samples, {std::move(own)}});
      }
    }
    deliveries_.push_back({&state.array,
                           static_cast<int32_t>(program_.outputs.size()),
                           {accumulator_.PositionsOf(leaf, state, tensor.shape, offset), exponent,
                            1, state.array.cells()}});
    const int64_t from_end = step - std::ssize(steps);
    if (routing_) {
      AddSinks(state.array, program_.segment_steps.end()[from_end]);
    } else {
      AddSinks(state.array, program_.reduce_steps.end()[from_end]);
    }
  }
  return absl::OkStatus();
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
                          static_cast<int32_t>(program_.outputs.size()),
                          {.kind = Finish::kWord, .word = static_cast<uint8_t>(word)}});
    program_.outputs.push_back({program_.output_block_bytes, dtype, array.cells()});
    program_.output_block_bytes += RoundUp(array.cells() * kWordBytes, kOutputAlignment);
  }
}

absl::Status Fold::Run() {
  if (deliveries_.empty()) return absl::OkStatus();
  AccumulatorHost& host = accumulator_.host();
  TDREDUCE_ASSIGN_OR_RETURN(const std::byte* const block, host.Run(program_));
  if (!host.with_elements()) return absl::OkStatus();
  for (const Delivery& delivery : deliveries_) {
    const int64_t words = StateBytes(delivery.array->statistic().family) / kWordBytes;
    const auto read = [&](int64_t first, int64_t count, std::byte* states) {
      for (int64_t word = 0; word < words; ++word) {
        const std::byte* const from =
            block + program_.outputs[delivery.first_output + word].offset + first * kWordBytes;
        for (int64_t i = 0; i < count; ++i) {
          std::memcpy(states + (i * words + word) * kWordBytes, from + i * kWordBytes, kWordBytes);
        }
      }
    };
    TDREDUCE_RETURN_IF_ERROR(delivery.array->Merge(delivery.placement, read));
  }
  return absl::OkStatus();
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
  for (const Accumulator::Piece& piece : pieces) TDREDUCE_RETURN_IF_ERROR(fold.Add(piece));
  TDREDUCE_RETURN_IF_ERROR(fold.Run());
  return accumulator;
}

}  // namespace tdreduce
