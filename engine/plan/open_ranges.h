#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "engine/plan/plan.h"

// The pass that comes before a plan with histograms that have no range.
namespace tdreduce {

// Finds the least and the greatest element of each of the plan's open ranges.
Program PlanRangeSurvey(const Plan& plan);

// Gives the histograms their edges, from the survey's output block. Their sizes stay the same.
absl::Status CloseRanges(const Program& survey, const std::byte* block, Plan& plan);

}  // namespace tdreduce
