// The nodes that other calls' planners lower. Their steps are moved into the dataflow.

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/autodiff/step_gradients.h"
#include "engine/graph/dataflow/folds.h"
#include "engine/graph/dataflow/softmax.h"
#include "engine/graph/trace/index.h"
#include "engine/graph/trace/tracer.h"
#include "engine/plan/lazy_elements.h"
#include "engine/plan/plan.h"
#include "engine/plan/weights.h"
#include "engine/support/status.h"

namespace tdreduce::graph {
namespace {

Expr AreTooLight(Expr totals) { return And(Less(0, totals), Less(totals, kLeastTotalWeight)); }

// Whether each element of a deferred check's output shows its fault, as in DeferredCheck::Verify.
Expr Confirms(Expr output, DeferredCheck::Sign sign) {
  if (sign == DeferredCheck::kFalse) return Not(output);
  if (sign == DeferredCheck::kLightTotal) return AreTooLight(output);
  return And(LessEqual(0x1p53, Abs(output)),
             And(LessEqual(-0x1p63, output), LessEqual(output, 0x1p64)));
}

Expr AreFractions(Expr weights) { return Less(Apply(Opcode::kFloor, weights), weights); }

// The plan of one reduction, on its way into the dataflow.
class Import {
 public:
  explicit Import(Tracer& tracer) : tracer_(tracer) {}

  // These list the variables behind the plan's inputs, and must be called in the plan's order.
  void Add(const Variable& variable) { inputs_.push_back(variable); }
  absl::StatusOr<const Symbol*> AddLeaves(const std::string& name, const char* role) {
    TDREDUCE_ASSIGN_OR_RETURN(const Symbol* symbol, tracer_.Use(name, role));
    inputs_.insert(inputs_.end(), symbol->leaves.begin(), symbol->leaves.end());
    return symbol;
  }
  absl::StatusOr<Weighting> AddWeighting(const std::string& mask, const std::string& weights);
  const std::vector<Variable>& inputs() const { return inputs_; }

  absl::StatusOr<Symbol> Run(Plan plan, const Reduction& reduction);

 private:
  template <class S>
  void AddStep(S step, const Reduction& reduction, const Program& program, Symbol& result);
  void AddSoftmax(SegmentSoftmax softmax, Op op, Symbol& result);
  void CheckTotals(Step step, const Statistic& statistic);

  Tracer& tracer_;
  std::vector<Variable> inputs_;
  // The inputs that are float weights computed by nodes, which only a run can check.
  absl::flat_hash_set<int32_t> computed_weights_;
  std::vector<int32_t> routings_;
};

absl::StatusOr<Weighting> Import::AddWeighting(const std::string& mask,
                                               const std::string& weights) {
  Weighting weighting;
  if (!mask.empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(const Symbol* symbol, AddLeaves(mask, "the mask"));
    weighting.mask = symbol->value;
  }
  if (weights.empty()) return weighting;
  size_t input = inputs_.size();
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* symbol, AddLeaves(weights, "the weights"));
  weighting.weights = symbol->value;
  ForEachLeaf(symbol->value, [&](const Tensor& leaf) {
    Expr& weight = inputs_[input++].value;
    if (IsGiven(leaf)) return;  // The planner checks the caller's own.
    const Expr valid = And(LessEqual(0, weight), IsFinite(weight));
    tracer_.FailWhere(Not(valid), Invalid("a weight is negative, infinite or NaN"));
    weight = As(Select(valid, weight, 0), weight.dtype());
    if (weight.real()) computed_weights_.insert(static_cast<int32_t>(input - 1));
  });
  return weighting;
}

// Computed weights cannot be rescaled, so their totals must be near enough to 1 as they are.
void Import::CheckTotals(Step step, const Statistic& statistic) {
  const Expr total =
      Fold(tracer_.flow(), std::move(step),
           {.skip_nan = statistic.skip_nan, .precise = statistic.precise}, {Finish::kCount});
  tracer_.FailWhere(Or(AreTooLight(total), Not(Less(total, 1 / kLeastTotalWeight))),
                    WeightRangeError());
}

template <class S>
void Import::AddStep(S step, const Reduction& reduction, const Program& program, Symbol& result) {
  Dataflow& flow = tracer_.flow();
  Variable& variable = result.leaves[OutputOf(step)];
  const OutputBuffer& output = program.outputs[OutputOf(step)];
  const DType stored = IsFloat(output.dtype) ? DType::kFloat64 : output.dtype;

  TracedStep traced{variable.value, reduction.op, reduction.p.value_or(2)};
  bool active = false;
  bool has_computed_weights = false;
  for (const StepSource& source : SourcesOf(step)) {
    SourceVariables& variables =
        traced.sources.emplace_back(SourceVariables{inputs_[source.input]});
    if (source.weights.present()) variables.weights = inputs_[source.weights.input];
    if (computed_weights_.contains(source.weights.input)) {
      has_computed_weights = true;
      if (NeedsWholeWeights(reduction)) {
        tracer_.FailWhere(AreFractions(variables.weights->value), FractionalWeightsError());
      }
    }
    active =
        active || variables.input.active() || (variables.weights && variables.weights->active());
    if constexpr (std::is_same_v<S, SelectStep>) {
      if (variables.input.value.dtype() == DType::kFloat64) step.order = DType::kFloat64;
    }
  }
  ForEachInput(step, [&](int32_t& input, bool) {
    if constexpr (std::is_same_v<S, SegmentStep>) {
      if (&input == &step.self) traced.self = inputs_[input];
    }
    input = inputs_[input].value.id();
  });
  if constexpr (std::is_same_v<S, SegmentStep>) {
    step.routing = routings_[step.routing];
    if (traced.self) step.self = As(traced.self->value, stored).id();
    active = active || (traced.self && traced.self->active());
  }

  if constexpr (requires { step.statistics; }) {
    // The shortcuts of a logsumexp are good only to float32's precision, and later nodes may cancel
    // its leading digits. So here it is always precise.
    for (Statistic& statistic : step.statistics) {
      statistic.precise |= statistic.family == Family::kLogSumExp;
    }
    if (has_computed_weights && RescalesWeights(reduction.op)) {
      CheckTotals(step, step.statistics.front());
    }
  }

  traced.result = {flow, flow.AddStep(std::move(step), stored, output.elements)};
  if (!active || !IsFloat(stored)) {
    variable = {traced.result};
  } else if (HasGradient(reduction.op)) {
    variable = tracer_.tape().Record(
        traced.result, [traced](Expr g, Tape& tape) { DifferentiateStep(traced, g, tape); });
  } else {
    variable = tracer_.tape().Block(
        traced.result,
        tracer_.AtNode(Invalid(OpName(reduction.op), " has no gradient; detach it")));
  }
}

void Import::AddSoftmax(SegmentSoftmax softmax, Op op, Symbol& result) {
  SegmentStep& cells = softmax.cells;
  const Variable source = inputs_[cells.source.input];
  ForEachInput(cells, [&](int32_t& input, bool) { input = inputs_[input].value.id(); });
  cells.routing = routings_[cells.routing];
  const TracedStep traced{.result = ExpandSoftmax(softmax, tracer_.flow()),
                          .op = op,
                          .sources = {SourceVariables{source}},
                          .softmax = softmax};
  const auto differentiate = [traced](Expr g, Tape& tape) { DifferentiateStep(traced, g, tape); };
  result.leaves[softmax.output] = source.active()
                                      ? tracer_.tape().Record(traced.result, differentiate)
                                      : Variable{traced.result};
}

absl::StatusOr<Symbol> Import::Run(Plan plan, const Reduction& reduction) {
  Dataflow& flow = tracer_.flow();
  Program& program = plan.program;
  for (Routing& routing : program.routings) {
    routing.index = inputs_[routing.index].value.id();
    routings_.push_back(flow.AddRouting(std::move(routing)));
  }
  // An output that no step writes is empty.
  Symbol result{std::move(plan.results.front().value)};
  for (const OutputBuffer& output : program.outputs) {
    result.leaves.push_back({{flow, flow.AddEmpty(output.dtype)}});
  }
  const auto add_all = [&](auto& steps) {
    for (auto& step : steps) AddStep(std::move(step), reduction, program, result);
  };
  add_all(program.reduce_steps);
  add_all(program.segment_steps);
  add_all(program.select_steps);
  add_all(program.normalize_steps);
  add_all(program.scan_steps);
  for (SegmentSoftmax& softmax : program.segment_softmaxes) {
    AddSoftmax(std::move(softmax), reduction.op, result);
  }
  for (; !plan.deferred_checks.empty(); plan.deferred_checks.pop_back()) {
    const auto& [error, sign] = plan.deferred_checks.back();
    tracer_.FailWhere(Confirms(result.leaves.back().value, sign), error);
    result.leaves.pop_back();
  }
  return result;
}

absl::Status CheckUnnamed(const Reduction& reduction) {
  return reduction.name.empty() ? absl::OkStatus()
                                : Invalid("the reduction has a name; only the node may have one");
}

}  // namespace

absl::StatusOr<Symbol> Trace(const nodes::Reduce& node, Tracer& tracer) {
  if (IsWide(node.reduction)) {
    return Invalid(OpName(node.reduction.op), node.reduction.approx ? " with approx" : "",
                   " is not available in expressions");
  }
  TDREDUCE_RETURN_IF_ERROR(CheckUnnamed(node.reduction));
  Import import(tracer);
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, import.AddLeaves(node.input, "the input"));
  TDREDUCE_ASSIGN_OR_RETURN(Weighting weighting, import.AddWeighting(node.mask, node.weights));
  if (!node.reset.empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(const Symbol* reset, import.AddLeaves(node.reset, "the reset"));
    weighting.reset = reset->value;
  }
  TDREDUCE_ASSIGN_OR_RETURN(
      Plan plan, PlanReduce(input->value, {&node.reduction, 1}, weighting, tracer.reserve()));
  return import.Run(std::move(plan), node.reduction);
}

absl::StatusOr<Symbol> Trace(const nodes::SegmentReduce& node, Tracer& tracer) {
  TDREDUCE_RETURN_IF_ERROR(CheckUnnamed(node.reduction));
  Import import(tracer);
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, import.AddLeaves(node.input, "the input"));
  TDREDUCE_ASSIGN_OR_RETURN(const Weighting weighting,
                            import.AddWeighting(node.mask, node.weights));
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* index, UseIndex(node.index, tracer));
  const Segments segments{*index->tensor(), node.num_segments, node.axis};
  if (!node.num_segments && !IsGiven(segments.index) && segments.index.elements() > 0) {
    return Invalid("num_segments is needed unless the index is an input, with its elements");
  }
  TDREDUCE_ASSIGN_OR_RETURN(
      Plan plan,
      PlanSegmentReduce(input->value, segments, {&node.reduction, 1}, weighting, tracer.reserve()));
  if (weighting.mask && !plan.program.routings.empty()) {
    import.Add(BoundedUnderMask(*index, import.inputs(), plan, tracer));
  } else {
    TDREDUCE_ASSIGN_OR_RETURN(const Variable bounded,
                              Bounded(*index, node.num_segments.value_or(0), tracer));
    import.Add(bounded);
  }
  return import.Run(std::move(plan), node.reduction);
}

absl::StatusOr<Symbol> Trace(const nodes::ScatterReduce& node, Tracer& tracer) {
  Import import(tracer);
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, import.AddLeaves(node.input, "the input"));
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* index, UseIndex(node.index, tracer));
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* src, tracer.Use(node.src, "src"));
  const Scatter scatter{node.dim, *index->tensor(), node.index_shape, node.op, node.exclude_self};
  TDREDUCE_ASSIGN_OR_RETURN(Plan plan,
                            PlanScatterReduce(input->value, src->value, scatter, tracer.reserve()));
  TDREDUCE_ASSIGN_OR_RETURN(const Variable bounded,
                            Bounded(*index, ScatterBound(input->value, scatter), tracer));
  import.Add(bounded);
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Leaf> leaves,
                            LeavesLike(*input, "the input", *src, "src"));
  for (const Leaf& leaf : leaves) import.Add(leaf.variable);
  return import.Run(std::move(plan), {.op = node.op});
}

}  // namespace tdreduce::graph
