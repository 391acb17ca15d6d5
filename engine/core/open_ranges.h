#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "engine/plan/plan.h"
#include "engine/support/reserve.h"

// The pass that comes before a plan with histograms that have no range.
namespace tdreduce::core {

// A program that finds the least and the greatest element of each of the plan's open ranges.
absl::StatusOr<Program> PlanRangeSurvey(const Plan& plan, const Reserve& reserve);

// Gives the histograms their edges, from the survey's output block. Their sizes stay the same.
absl::Status CloseRanges(const Program& survey, const std::byte* block, Plan& plan);

}  // namespace tdreduce::core
