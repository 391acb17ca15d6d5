#include "engine/graph/autodiff/grouping.h"

#include <algorithm>
#include <utility>

#include "engine/graph/dataflow/folds.h"

namespace tdreduce::graph {
namespace {

// A reduce or segment step with the cells of the traced one.
Step FoldingStep(const TracedStep& traced) {
  if (traced.softmax) {
    SegmentStep cells = traced.softmax->cells;
    cells.statistics = {{.skip_nan = traced.softmax->skip_nan}};
    cells.sinks = {StepSink()};
    return cells;
  }
  const Step& step = traced.result.flow().step(traced.result.id());
  const auto* softmax = std::get_if<NormalizeStep>(&step);
  if (softmax == nullptr) return step;
  const Layout& layout = softmax->source.layout;
  return ReduceStep{
      layout.cells, layout.samples, {softmax->source}, {{.skip_nan = softmax->skip_nan}}, {{}}};
}

}  // namespace

Grouping::Grouping(const TracedStep& traced)
    : flow_(traced.result.flow()), step_(FoldingStep(traced)) {
  const auto read_options = [&](const auto& step) {
    skip_nan_ = step.statistics.front().skip_nan;
    precise_ = step.statistics.front().precise;
    correction_ = step.sinks.front().finish.correction;
  };
  if (const auto* segments = std::get_if<SegmentStep>(&step_)) {
    read_options(*segments);
    AddSegments(*segments, traced);
    return;
  }
  const auto& reduce = std::get<ReduceStep>(step_);
  read_options(reduce);
  for (size_t i = 0; i < reduce.sources.size(); ++i) {
    const StepSource& source = reduce.sources[i];
    AddSource(source, traced.sources[i], traced.sources[i].input.value.Truth(true),
              [&source](Expr cells) { return ToSamples(cells, source.layout); });
  }
}

void Grouping::AddSource(const StepSource& source, const SourceVariables& variables, Expr routed,
                         std::function<Expr(Expr)> of_cell) {
  const Expr x = ToReal(variables.input.value);
  has_float64_ |= x.dtype() == DType::kFloat64;
  Expr present = routed;
  if (source.mask.present()) {
    present = And(present, Spread({flow_, source.mask.input}, source.mask.runs));
  }
  if (skip_nan_) present = And(present, Equal(x, x));
  Member member{.variable = variables.input,
                .x = x,
                .present = present,
                .kept = present,
                .weight = x.Real(1),
                .of_cell = std::move(of_cell)};
  if (source.weights.present()) {
    member.weights = variables.weights;
    member.weight_walk = source.weights.runs;
    member.weight_scale = source.weights.scale;
    member.weight =
        ToReal(Spread({flow_, source.weights.input}, source.weights.runs)) * source.weights.scale;
    member.kept = And(present, Less(0, member.weight));
  }
  members_.push_back(std::move(member));
}

void Grouping::AddSegments(const SegmentStep& step, const TracedStep& traced) {
  const bool routes = flow_.routing(step.routing).routed_rows > 0;
  if (routes) {
    AddSource(step.source, traced.sources.front(), IsRouted(flow_, step),
              [&step](Expr cells) { return ToRows(cells, step); });
  }
  if (!traced.self) return;
  SegmentStep without_self = step;
  without_self.self = -1;
  without_self.include_self = false;
  const Expr x = traced.self->value;
  untouched_ = routes ? Equal(Fold(flow_, without_self, {}, {Finish::kCount}), 0) : x.Truth(true);
  const Expr kept = step.include_self ? x.Truth(true) : *untouched_;
  members_.push_back({.variable = *traced.self,
                      .x = ToReal(x),
                      .present = kept,
                      .kept = kept,
                      .weight = x.Real(1),
                      .of_cell = std::identity()});
}

// A step over the same sources shares its pass over memory with the one that made the result.
Expr Grouping::Refold(Family family, Finish::Kind finish) const {
  return Fold(flow_, step_, {.family = family, .skip_nan = skip_nan_, .precise = precise_},
              {finish});
}

Expr Grouping::Count() const {
  const auto filtered = [](const StepSource& s) { return s.mask.present() || s.weights.present(); };
  const auto* reduce = std::get_if<ReduceStep>(&step_);
  if (reduce == nullptr || skip_nan_ || std::ranges::any_of(reduce->sources, filtered)) {
    return Refold(Family::kSum, Finish::kCount);
  }
  return RealConstant(flow_, static_cast<double>(reduce->samples), reduce->cells);
}

Expr Grouping::Mean() const { return Refold(Family::kSum, Finish::kMean); }

Expr Grouping::Sum(PerElement term) const { return FoldTerms(kPreciseSum, 0, term); }

Expr Grouping::Product(PerElement factor) const {
  return FoldTerms({.family = Family::kProduct}, 1, factor);
}

Expr Grouping::Largest(PerElement term) const {
  return FoldTerms({.family = Family::kExtremum}, -kInfinity, term);
}

Expr Grouping::FoldTerms(const Statistic& statistic, double identity, PerElement term) const {
  auto member = members_.begin();
  const auto next_term = [&] {
    const Member& own = *member++;
    return Select(own.kept, term(own), identity);
  };
  const auto replace = [&](StepSource& source) {
    source = {next_term().id(), source.layout, source.first_sample};
  };
  Step step = step_;
  if (auto* reduce = std::get_if<ReduceStep>(&step)) {
    std::ranges::for_each(reduce->sources, replace);
  } else {
    auto& segments = std::get<SegmentStep>(step);
    if (flow_.routing(segments.routing).routed_rows > 0) replace(segments.source);
    if (segments.self >= 0) {
      segments.self = As(next_term(), DType::kFloat64).id();
      segments.include_self = true;
    }
  }
  return Fold(flow_, std::move(step), statistic);
}

}  // namespace tdreduce::graph
