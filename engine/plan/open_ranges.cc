#include "engine/plan/open_ranges.h"

#include <bit>

#include "engine/stats/wide/histogram.h"
#include "engine/support/status.h"

namespace tdreduce {

Program PlanRangeSurvey(const Plan& plan) {
  Program survey;
  survey.inputs = plan.program.inputs;
  survey.input_bytes = plan.program.input_bytes;
  for (const OpenRange& range : plan.open_ranges) {
    ReduceStep& step = survey.reduce_steps.emplace_back(range.elements);
    for (const bool smallest : {true, false}) {
      const Finish finish{.fills = true,
                          .fill = std::bit_cast<uint64_t>(smallest ? kInfinity : -kInfinity)};
      step.sinks.push_back({static_cast<int32_t>(step.statistics.size()),
                            static_cast<int32_t>(survey.outputs.size()), finish});
      step.statistics.push_back(
          {.family = Family::kExtremum, .skip_nan = range.skip_nan, .smallest = smallest});
      survey.outputs.push_back({survey.output_block_bytes, DType::kFloat64, 1});
      survey.output_block_bytes += kOutputAlignment;
    }
  }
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

}  // namespace tdreduce
