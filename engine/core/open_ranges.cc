#include "engine/core/open_ranges.h"

#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "engine/graph/dataflow/folds.h"
#include "engine/graph/schedule/schedule.h"
#include "engine/stats/wide/histogram.h"
#include "engine/support/status.h"

namespace tdreduce::core {

// It is an expression, since only a formula can leave infinities out.
absl::StatusOr<Program> PlanRangeSurvey(const Plan& plan, const Reserve& reserve) {
  const auto expression = std::make_shared<graph::Expression>();
  graph::Dataflow& flow = expression->flow;
  graph::Meter meter(flow, reserve);
  std::vector<graph::ArrayId> inputs;
  inputs.reserve(plan.program.inputs.size());
  for (const InputBuffer& input : plan.program.inputs) inputs.push_back(flow.AddGiven(input));

  for (const OpenRange& range : plan.open_ranges) {
    ReduceStep step = range.elements;
    graph::ForEachInput(step, [&](int32_t& input, bool) { input = inputs[input]; });
    for (StepSource& source : step.sources) {
      const graph::Expr x(flow, source.input);
      if (range.skips == OpenRange::kNonfinite && x.real()) {
        source.input = graph::Select(graph::IsFinite(x), x, kNaN).id();
      }
    }
    for (const bool smallest : {true, false}) {
      const Statistic extremum{.family = Family::kExtremum,
                               .skip_nan = range.skips != OpenRange::kNothing,
                               .smallest = smallest};
      const Finish finish{.fills = true,
                          .fill = std::bit_cast<uint64_t>(smallest ? kInfinity : -kInfinity)};
      expression->outputs.push_back(
          {graph::Fold(flow, step, extremum, finish).id(), DType::kFloat64});
    }
    TDREDUCE_RETURN_IF_ERROR(meter.Charge());
  }
  TDREDUCE_ASSIGN_OR_RETURN(Program survey, graph::Schedule(flow, expression->outputs, meter));
  survey.input_bytes = plan.program.input_bytes;
  survey.expression = expression;
  return survey;
}

absl::Status CloseRanges(const Program& survey, const std::byte* block, Plan& plan) {
  auto output = survey.outputs.begin();
  const auto next = [&] { return *reinterpret_cast<const double*>(block + (output++)->offset); };
  for (const OpenRange& range : plan.open_ranges) {
    const double low = next();
    const double high = next();
    for (const size_t user : range.users) {
      auto& statistic = plan.program.wide_reductions[user].step.statistic;
      Histogram::Made closed = static_cast<const Histogram&>(*statistic).Spanning(low, high);
      if (!closed.ok()) return Within(range.location, closed.status());
      statistic = *std::move(closed);
    }
  }
  plan.open_ranges.clear();
  return absl::OkStatus();
}

}  // namespace tdreduce::core
