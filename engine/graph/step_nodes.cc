// The nodes that other calls' planners lower. Their steps are moved into the dataflow.

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "engine/graph/folds.h"
#include "engine/graph/step_gradients.h"
#include "engine/graph/tracer.h"
#include "engine/plan/axes.h"
#include "engine/plan/plan.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::graph {
namespace {

// The plan of one reduction, on its way into the dataflow.
class Import {
 public:
  explicit Import(Tracer& tracer) : tracer_(tracer) {}

  // These list the plan's inputs, in its order.
  void Add(const Variable& variable) { inputs_.push_back(variable); }
  absl::StatusOr<const Symbol*> AddLeaves(const std::string& name, const char* role) {
    TDREDUCE_ASSIGN_OR_RETURN(const Symbol* symbol, tracer_.Use(name, role));
    inputs_.insert(inputs_.end(), symbol->leaves.begin(), symbol->leaves.end());
    return symbol;
  }
  absl::StatusOr<Weighting> AddWeighting(const std::string& mask, const std::string& weights);

  absl::StatusOr<Symbol> Run(Plan plan, const Reduction& reduction);

 private:
  template <class S>
  void AddStep(S step, const Reduction& reduction, const Program& program, Symbol& result);

  Tracer& tracer_;
  std::vector<Variable> inputs_;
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
    if (leaf.data != nullptr) return;  // The planner checks the caller's own.
    const Expr valid = And(LessEqual(0, weight), IsFinite(weight));
    tracer_.Suspect(Not(valid), Invalid("a weight is negative, infinite or NaN"));
    weight = As(Select(valid, weight, 0), weight.dtype());
  });
  return weighting;
}

template <class S>
void Import::AddStep(S step, const Reduction& reduction, const Program& program, Symbol& result) {
  Dataflow& flow = tracer_.flow();
  Variable& variable = result.leaves[OutputOf(step)];
  const OutputBuffer& output = program.outputs[OutputOf(step)];
  const DType stored = IsFloat(output.dtype) ? DType::kFloat64 : output.dtype;

  TracedStep traced{variable.value, reduction.op, reduction.p.value_or(2)};
  bool active = false;
  for (const Source& source : SourcesOf(step)) {
    SourceVariables& variables =
        traced.sources.emplace_back(SourceVariables{inputs_[source.input]});
    if (source.weights.present()) variables.weights = inputs_[source.weights.input];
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
    result.leaves.push_back({{flow, flow.AddGiven(nullptr, output.dtype, 0)}});
  }
  const auto add_all = [&](auto& steps) {
    for (auto& step : steps) AddStep(std::move(step), reduction, program, result);
  };
  add_all(program.reduce_steps);
  add_all(program.segment_steps);
  add_all(program.select_steps);
  add_all(program.normalize_steps);
  add_all(program.scan_steps);
  return result;
}

absl::Status CheckUnnamed(const Reduction& reduction) {
  return reduction.name.empty() ? absl::OkStatus()
                                : Invalid("the reduction has a name; only the node may have one");
}

absl::StatusOr<const Symbol*> UseIndex(const std::string& name, Tracer& tracer) {
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* index, tracer.Use(name, "the index"));
  if (index->tensor() == nullptr) return Invalid("the index is a dict; expected a tensor");
  return index;
}

// No kernel checks an index, so one that is computed is replaced by 0 where it is out of range, and
// the call fails afterwards.
absl::StatusOr<Variable> Bounded(const Symbol& index, int64_t bound, Tracer& tracer) {
  const Expr value = index.leaves.front().value;
  if (index.tensor()->data != nullptr || value.elements() == 0) return Variable{value};
  const absl::Status error = Invalid("an index is negative, or not less than ", bound);
  if (bound == 0) return error;
  const Expr valid = And(LessEqual(0, value), Less(value, value.Integer(bound)));
  tracer.Suspect(Not(valid), error);
  return Variable{Select(valid, value, 0)};
}

// The least size of any leaf on the dim of a scatter that the planner has accepted.
int64_t ScatterBound(const Value& input, const Scatter& scatter) {
  const auto rank = std::max<int64_t>(std::ssize(scatter.index.shape), 1);
  const int64_t dim = scatter.dim < 0 ? scatter.dim + rank : scatter.dim;
  int64_t bound = std::numeric_limits<int64_t>::max();
  ForEachLeaf(input, [&](const Tensor& leaf) {
    bound = std::min(bound, dim >= 0 && dim < std::ssize(leaf.shape) ? leaf.shape[dim] : 1);
  });
  return bound;
}

// The shape of what an index picks from a leaf.
absl::StatusOr<Shape> GatheredShape(const Shape& leaf, const Shape& index, size_t dim) {
  const auto refuse = [&](const auto&... cause) {
    return Invalid("an index of shape ", FormatShape(index), " ", cause..., " the input of shape ",
                   FormatShape(leaf));
  };
  if (index.size() > std::max<size_t>(leaf.size(), 1)) return refuse("has more dims than");
  for (size_t d = 0; d < index.size(); ++d) {
    if (d != dim && index[d] > leaf[d]) return refuse("is larger on dim ", d, " than");
  }
  Shape shape = index;
  for (size_t d = std::max<size_t>(index.size(), 1); d < leaf.size(); ++d) shape.push_back(leaf[d]);
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(shape).status());
  return shape;
}

}  // namespace

absl::StatusOr<Symbol> Trace(const nodes::Reduce& node, Tracer& tracer) {
  TDREDUCE_RETURN_IF_ERROR(CheckUnnamed(node.reduction));
  Import import(tracer);
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, import.AddLeaves(node.input, "the input"));
  TDREDUCE_ASSIGN_OR_RETURN(const Weighting weighting,
                            import.AddWeighting(node.mask, node.weights));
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
  if (!node.num_segments && segments.index.data == nullptr && segments.index.elements() > 0) {
    return Invalid("num_segments is needed unless the index is an input, with its elements");
  }
  TDREDUCE_ASSIGN_OR_RETURN(
      Plan plan,
      PlanSegmentReduce(input->value, segments, {&node.reduction, 1}, weighting, tracer.reserve()));
  TDREDUCE_ASSIGN_OR_RETURN(const Variable bounded,
                            Bounded(*index, node.num_segments.value_or(0), tracer));
  import.Add(bounded);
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

// A gather is the transpose of the scatter that sums its result back into the input. So that one is
// planned: it checks the index and routes the rows, and it is the gradient.
absl::StatusOr<Symbol> Trace(const nodes::Gather& node, Tracer& tracer) {
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, tracer.Use(node.input, "the input"));
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* index, UseIndex(node.index, tracer));
  const Shape& index_shape = index->tensor()->shape;
  TDREDUCE_ASSIGN_OR_RETURN(const DimSet dim,
                            ResolveDims({&node.dim, 1}, std::max<size_t>(index_shape.size(), 1)));
  Scatter scatter{.dim = std::countr_zero(dim), .index = *index->tensor()};
  TDREDUCE_ASSIGN_OR_RETURN(
      const Symbol gathered, ChangeLeaves(*input, [&](Tensor& leaf, Variable&) -> absl::Status {
        TDREDUCE_ASSIGN_OR_RETURN(leaf.shape, GatheredShape(leaf.shape, index_shape, scatter.dim));
        return absl::OkStatus();
      }));
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol src, ChangeLeaves(gathered, [&](Tensor& leaf, Variable&) {
                              if (index_shape.empty()) leaf.shape.insert(leaf.shape.begin(), 1);
                              return absl::OkStatus();
                            }));
  if (src.tensor() != nullptr) {
    scatter.index_shape = src.tensor()->shape;
    scatter.index.shape.resize(scatter.index_shape.size(), 1);
  }
  TDREDUCE_ASSIGN_OR_RETURN(const Plan plan,
                            PlanScatterReduce(input->value, src.value, scatter, tracer.reserve()));
  TDREDUCE_ASSIGN_OR_RETURN(const Variable bounded,
                            Bounded(*index, ScatterBound(input->value, scatter), tracer));

  Dataflow& flow = tracer.flow();
  std::vector<int32_t> routings;
  for (Routing routing : plan.program.routings) {
    routing.index = bounded.value.id();
    routings.push_back(flow.AddRouting(std::move(routing)));
  }
  auto planned = plan.program.segment_steps.begin();  // One for each leaf that is not empty.
  return ChangeLeaves(gathered, [&](Tensor& leaf, Variable& variable) {
    const Variable whole = variable;
    const SegmentStep* scattering = whole.value.elements() > 0 ? &*planned++ : nullptr;
    if (leaf.elements() == 0 || scattering == nullptr) {
      variable = {{flow, flow.AddGiven(nullptr, leaf.dtype, 0)}};
      return absl::OkStatus();
    }
    const SegmentStep step{routings[scattering->routing], scattering->outer, scattering->rows,
                           scattering->inner};
    variable = {ToRows(whole.value, step)};
    if (whole.active()) {
      variable = tracer.tape().Record(variable.value, [whole, step](Expr g, Tape& tape) {
        SegmentStep sum = step;
        sum.source.input = g.id();
        tape.Add(whole, Fold(g.flow(), std::move(sum), kPreciseSum));
      });
    }
    return tracer.meter().Charge();
  });
}

}  // namespace tdreduce::graph
