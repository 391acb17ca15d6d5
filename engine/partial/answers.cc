#include "engine/partial/answers.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/partial/fold.h"
#include "engine/partial/state_format.h"
#include "engine/partial/wide_states.h"
#include "engine/plan/operand.h"
#include "engine/plan/recipe.h"
#include "engine/support/status.h"
#include "engine/tensor/box.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

using Leaf = Accumulator::Leaf;
using Use = Accumulator::Use;

// The memory of an exported state and of each of its tensors, apart from key path and shape.
constexpr int64_t kBytesPerExport = 2 * sizeof(PartialState);
constexpr int64_t kBytesPerTensor = 2 * sizeof(NamedTensor);
// The memory of a held piece's sources and inputs in a program, whose vectors may be half empty.
constexpr int64_t kBytesPerHeldPiece = 2 * (2 * sizeof(StepSource) + 2 * sizeof(InputBuffer));

// A part of wide results may have this many words for each of `part_cells`, and so takes as much
// memory as a part of the largest small states.
constexpr int64_t kWordsPerSmallCell = kMaxStateBytes / kWordBytes;

absl::StatusOr<Plan> PlanWhole(const Accumulator& accumulator, const JoinedInput::Outline& outline,
                               std::span<const Reduction> reductions) {
  Weighting weighting;
  if (accumulator.weighted()) weighting.weights = Tensor{};
  const Reserve reserve = [&](int64_t bytes) {
    return accumulator.host().Reserve(bytes, Lifetime::kPiece);
  };
  if (!accumulator.segments()) return PlanReduce(outline.value, reductions, weighting, reserve);

  Segments segments{
      {DType::kInt64, {0}}, accumulator.segments()->num_segments, accumulator.segments()->axis};
  for (const int32_t node : outline.leaves) {
    const JoinedInput::Node& leaf = accumulator.input()[node];
    if (!leaf.seam.follows) segments.index.shape = {leaf.shape[leaf.seam.dim]};
  }
  return PlanSegmentReduce(outline.value, segments, reductions, weighting, reserve);
}

// Removes the deferred checks with their steps and outputs: ResultWriter finds those faults itself.
void DropChecks(Plan& plan) {
  if (plan.deferred_checks.empty()) return;
  Program& program = plan.program;
  const int64_t first = std::ssize(program.outputs) - std::ssize(plan.deferred_checks);
  const auto is_check = [&](const auto& step) { return step.sinks.front().output >= first; };
  std::erase_if(program.reduce_steps, is_check);
  std::erase_if(program.segment_steps, is_check);
  for (WideReduction& wide : program.wide_reductions) {
    while (wide.sinks.back().output >= first) wide.sinks.pop_back();
  }
  program.output_block_bytes = program.outputs[first].offset;
  program.outputs.resize(first);
  plan.deferred_checks.clear();
}

// Adds the rows' tensors to the program's inputs, and returns them as a source without a layout.
absl::StatusOr<StepSource> SourceOf(const Rows& rows, Program& program) {
  const Value input = rows.elements;
  const Weighting weighting{rows.mask, rows.weights};
  InputTree tree(input);
  TDREDUCE_ASSIGN_OR_RETURN(
      const AlignedOperand mask,
      AlignedOperand::Make(OperandRole::kMask, weighting.mask, tree, program));
  TDREDUCE_ASSIGN_OR_RETURN(
      const AlignedOperand weights,
      AlignedOperand::Make(OperandRole::kWeights, weighting.weights, tree, program));
  return StepSource{.input = AddInput(rows.elements, program),
                    .mask = *mask.Over(tree, 0),
                    .weights = *weights.Over(tree, 0)};
}

// Whether any extremum MayBeRoundedInteger. `room` is scratch memory with a double for each state.
bool HasRoundedExtremum(const StateArray& states, std::byte* room) {
  states.Finalize({}, DType::kFloat64, room);
  const auto* const extrema = reinterpret_cast<const double*>(room);
  return std::any_of(extrema, extrema + states.cells(), MayBeRoundedInteger);
}

// Does the work of a plan's steps from the accumulator's states and held pieces.
class ResultWriter {
 public:
  ResultWriter(Accumulator& accumulator, const Plan& plan, std::vector<int32_t> leaves,
               int64_t part_cells, PartWriter write)
      : accumulator_(accumulator),
        program_(plan.program),
        leaves_(std::move(leaves)),
        part_cells_(part_cells),
        write_(write) {
    for (int32_t i = 0; i < std::ssize(plan.results); ++i) {
      ForEachLeaf(plan.results[i].value, [&](const Tensor& leaf) {
        reduction_of_.push_back(i);
        shape_of_.push_back(&leaf.shape);
      });
    }
  }

  absl::Status Write() {
    for (const ReduceStep& step : program_.reduce_steps) {
      TDREDUCE_RETURN_IF_ERROR(WriteSinks(step, step.sources));
    }
    for (const SegmentStep& step : program_.segment_steps) {
      TDREDUCE_RETURN_IF_ERROR(WriteSinks(step, {&step.source, 1}));
    }
    for (const WideReduction& wide : program_.wide_reductions) {
      for (const WideSink& sink : wide.sinks) TDREDUCE_RETURN_IF_ERROR(WriteWide(wide.step, sink));
    }
    return program_.select_steps.empty() ? absl::OkStatus() : WriteQuantiles();
  }

 private:
  const Leaf& LeafOf(const StepSource& source) const {
    return accumulator_.leaf(leaves_[source.input]);
  }

  const Reduction& ReductionOf(int32_t output) const {
    return accumulator_.reductions()[reduction_of_[output]];
  }

  absl::Status Located(int32_t output, std::span<const StepSource> sources,
                       absl::Status error) const {
    if (sources.size() == 1 && LeafOf(sources.front()).node != 0) {
      error = Within(FormatPath(accumulator_.input().PathOf(LeafOf(sources.front()).node)), error);
    }
    return Within("reduction " + Quote(ReductionOf(output).name), error);
  }

  std::span<const Use> UsesOf(const StepSource& source, int32_t output) const {
    return std::ranges::equal_range(LeafOf(source).uses, reduction_of_[output], {},
                                    &Use::reduction);
  }

  // Of a pooled integer leaf's two states, this picks the one that the promoted dtype needs.
  const Accumulator::State& StateOf(const StepSource& source, int32_t output, Family family) const {
    const std::span<const Use> uses = UsesOf(source, output);
    const Accumulator::State& first = LeafOf(source).states[uses.front().state];
    return first.array.statistic().family == family ? first
                                                    : LeafOf(source).states[uses.back().state];
  }

  template <class Step>
  absl::Status WriteSinks(const Step& step, std::span<const StepSource> sources) {
    for (const StepSink& sink : step.sinks) {
      const Shape& shape = *shape_of_[sink.output];
      int64_t first = 0;
      TDREDUCE_RETURN_IF_ERROR(
          ForEachTile(Box::Whole(shape), ChooseTile(shape, part_cells_), [&](const Box& box) {
            return WriteCells(sink, step.statistics[sink.statistic], sources,
                              std::exchange(first, first + box.elements()), box.elements());
          }));
    }
    return absl::OkStatus();
  }

  absl::Status WriteCells(const StepSink& sink, const Statistic& statistic,
                          std::span<const StepSource> sources, int64_t first, int64_t count) {
    const int64_t state_bytes = count * StateBytes(statistic.family);
    if (const int64_t needed = state_bytes + count * kWordBytes; needed > scratch_bytes_) {
      TDREDUCE_ASSIGN_OR_RETURN(scratch_, accumulator_.host().Lend(needed));
      scratch_bytes_ = needed;
    }
    StateArray pooled(statistic, count, scratch_.get());
    std::byte* const results = scratch_.get() + state_bytes;
    bool ranks_rounded = false;
    for (const StepSource& source : sources) {
      ranks_rounded |= RanksRounded(statistic, program_.inputs[source.input].dtype);
      const Accumulator::State& state = StateOf(source, sink.output, statistic.family);
      if (state.memory != nullptr) {
        TDREDUCE_RETURN_IF_ERROR(pooled.MergeFrom(state.array, first, source.first_sample));
      } else if (!state.deferred.empty()) {
        TDREDUCE_ASSIGN_OR_RETURN(
            const Accumulator::State part,
            FoldDeferredCells(accumulator_, LeafOf(source), state, first, count));
        TDREDUCE_RETURN_IF_ERROR(pooled.MergeFrom(part.array, 0, source.first_sample));
      }
    }

    const DType dtype = program_.outputs[sink.output].dtype;
    const Reduction& reduction = ReductionOf(sink.output);
    if (NeedsFill(reduction, dtype) && pooled.HasEmptyCell()) {
      return Located(sink.output, sources, MissingFillError(dtype));
    }
    if (accumulator_.weighted() && RescalesWeights(reduction.op) && pooled.HasLightCell()) {
      return Located(sink.output, sources, WeightRangeError());
    }
    if (ranks_rounded && HasRoundedExtremum(pooled, results)) {
      return Located(sink.output, sources, RoundedPositionError());
    }
    pooled.Finalize(sink.finish, dtype, results);
    TDREDUCE_RETURN_IF_ERROR(write_({sink.output, first, {{count, 1}}, results}));
    return accumulator_.host().Yield(count * std::ssize(sources));
  }

  absl::Status WriteWide(const WideStep& step, const WideSink& sink) {
    std::vector<PooledState> pooled;
    for (const StepSource& source : step.sources) {
      Leaf& leaf = accumulator_.leaf(leaves_[source.input]);
      Accumulator::State& state = leaf.states[UsesOf(source, sink.output).front().state];
      TDREDUCE_RETURN_IF_ERROR(FoldDeferred(accumulator_, leaf, {&state}));
      TDREDUCE_RETURN_IF_ERROR(accumulator_.Update(leaf, state));
      pooled.push_back({&state, source.first_sample});
    }
    const DType dtype = program_.outputs[sink.output].dtype;
    const absl::Status if_incomplete =
        NeedsFill(ReductionOf(sink.output), dtype)
            ? Located(sink.output, step.sources, MissingFillError(dtype))
            : absl::OkStatus();
    return WriteWideResults(*step.statistic, sink, dtype, pooled, kWordsPerSmallCell * part_cells_,
                            if_incomplete, accumulator_.host(), write_);
  }

  // Makes each held piece of a leaf a source of the step. A quantile does not depend on the order
  // of its samples, so the pieces need not be joined.
  absl::Status AddHeldPieces(const StepSource& whole, int32_t output, SelectStep& step,
                             Program& program) {
    const std::vector<Rows>& held = LeafOf(whole).held;
    TDREDUCE_RETURN_IF_ERROR(
        accumulator_.host().Reserve(std::ssize(held) * kBytesPerHeldPiece, Lifetime::kPiece));
    // The pieces of a leaf are inputs once, however many steps read them.
    const auto [known, is_new] = held_sources_.try_emplace(whole.input);
    for (size_t i = 0; i < held.size(); ++i) {
      if (is_new) {
        TDREDUCE_ASSIGN_OR_RETURN(known->second.emplace_back(), SourceOf(held[i], program));
      }
      StepSource source = known->second[i];
      if (!whole.weights.present()) source.weights = {};
      source.layout = MakeLayout(held[i].elements.shape, UsesOf(whole, output).front().dims);
      source.first_sample = step.samples;
      step.samples += source.layout.samples;
      step.sources.push_back(std::move(source));
    }
    return absl::OkStatus();
  }

  absl::Status WriteQuantiles() {
    Program program;
    std::vector<DeferredCheck> checks;
    for (const SelectStep& planned : program_.select_steps) {
      SelectStep step = planned;
      step.samples = 0;
      step.sources.clear();
      for (const StepSource& whole : planned.sources) {
        TDREDUCE_RETURN_IF_ERROR(AddHeldPieces(whole, planned.output, step, program));
      }
      const OutputBuffer& output = program_.outputs[planned.output];
      step.output = AppendOutput(output.dtype, output.elements, program);
      program.select_steps.push_back(std::move(step));
    }
    for (size_t i = 0; i < program_.select_steps.size(); ++i) {
      const SelectStep& planned = program_.select_steps[i];
      const SelectStep& step = program.select_steps[i];
      const DType dtype = program.outputs[i].dtype;
      if (!NeedsFill(ReductionOf(planned.output), dtype)) continue;
      TDREDUCE_RETURN_IF_ERROR(accumulator_.host().Reserve(
          std::ssize(step.sources) * kBytesPerHeldPiece, Lifetime::kPiece));
      program.reduce_steps.push_back(
          {step.cells,
           step.samples,
           step.sources,
           {{.term = step.is_weighted() ? Term::kValue : Term::kIsNonzero}},
           {{0, AppendOutput(DType::kBool, step.cells, program), {Finish::kCount}}}});
      checks.push_back({Located(planned.output, planned.sources, MissingFillError(dtype))});
    }
    return accumulator_.host().Run(program, [&](OutputPart part) {
      const int64_t check = part.output - std::ssize(program_.select_steps);
      if (check >= 0) return checks[check].Verify(part.elements, part.count());
      part.output = program_.select_steps[part.output].output;
      return write_(part);
    });
  }

  Accumulator& accumulator_;
  const Program& program_;
  const std::vector<int32_t> leaves_;  // By input, their nodes.
  const int64_t part_cells_;
  const PartWriter write_;
  std::vector<int32_t> reduction_of_;  // These two are by output.
  std::vector<const Shape*> shape_of_;
  SharedBlock scratch_;
  int64_t scratch_bytes_ = 0;
  absl::flat_hash_map<int32_t, std::vector<StepSource>> held_sources_;  // By input.
};

absl::Status ExportLeaf(Accumulator& accumulator, Leaf& leaf, Partial& partial) {
  const KeyPath path = accumulator.input().PathOf(leaf.node);
  int64_t bytes = kBytesPerExport;
  for (const std::string& key : path) bytes += int64_t{sizeof(std::string)} + std::ssize(key);
  std::vector<std::vector<NamedTensor>> tensors;
  for (const DimSet dims : leaf.StateDims()) {
    TDREDUCE_RETURN_IF_ERROR(FoldDeferred(accumulator, leaf, leaf.StatesOver(dims)));
  }
  for (Accumulator::State& state : leaf.states) {
    TDREDUCE_RETURN_IF_ERROR(accumulator.Update(leaf, state));
    TDREDUCE_ASSIGN_OR_RETURN(
        tensors.emplace_back(),
        state.wide ? ExportWideStates(state, accumulator.host())
                   : ExportStates(state.array, state.shape, state.weighted, accumulator.host()));
    state.memory.reset();
    TDREDUCE_RETURN_IF_ERROR(accumulator.host().Yield(state.array.cells()));
  }
  for (const Use& use : leaf.uses) {
    const std::string& name = accumulator.reductions()[use.reduction].name;
    const Accumulator::State& state = leaf.states[use.state];
    const int64_t tensor_bytes = kBytesPerTensor + kWordBytes * std::ssize(state.shape);
    TDREDUCE_RETURN_IF_ERROR(accumulator.host().Reserve(
        bytes + std::ssize(name) + std::ssize(tensors[use.state]) * tensor_bytes,
        Lifetime::kPiece));
    partial.states.push_back({name, path, state.kind(), tensors[use.state]});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> PlanResults(const Accumulator& accumulator) {
  TDREDUCE_ASSIGN_OR_RETURN(const JoinedInput::Outline outline, accumulator.input().Build());
  TDREDUCE_ASSIGN_OR_RETURN(Plan plan, PlanWhole(accumulator, outline, accumulator.reductions()));
  DropChecks(plan);
  return plan;
}

absl::Status WriteResults(Accumulator& accumulator, const Plan& plan, int64_t part_cells,
                          PartWriter write) {
  TDREDUCE_ASSIGN_OR_RETURN(JoinedInput::Outline outline, accumulator.input().Build());
  return ResultWriter(accumulator, plan, std::move(outline.leaves), part_cells, write).Write();
}

absl::StatusOr<Partial> ExportPartial(Accumulator& accumulator) {
  TDREDUCE_ASSIGN_OR_RETURN(JoinedInput::Outline outline, accumulator.input().Build());
  // A request that could never give results is refused now, not when its partial is merged. Empty
  // cells are no fault yet, since other pieces may fill them, so any fill value stands in.
  std::vector<Reduction> filled = accumulator.reductions();
  for (Reduction& reduction : filled) {
    if (!reduction.fill_value && Takes(reduction.op, OpInfo::kFillValue)) reduction.fill_value = 1;
  }
  TDREDUCE_RETURN_IF_ERROR(PlanWhole(accumulator, outline, filled).status());

  Partial partial{.reductions = accumulator.reductions(),
                  .input = std::move(outline.value),
                  .weighted = accumulator.weighted(),
                  .segments = accumulator.segments()};
  // The mask and the weights are spent, and with them their layouts.
  for (Reduction& reduction : partial.reductions) {
    reduction.mask_layout = reduction.weights_layout = std::nullopt;
  }
  for (const int32_t node : outline.leaves) {
    TDREDUCE_RETURN_IF_ERROR(ExportLeaf(accumulator, accumulator.leaf(node), partial));
  }
  return partial;
}

}  // namespace tdreduce
