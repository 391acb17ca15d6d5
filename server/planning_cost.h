#pragma once

#include <cstdint>
#include <span>

#include "tdreduce/reduction.h"
#include "tdreduce/tensor.h"

namespace tdreduce::server {

// An upper estimate of the memory that a planner and Prepare take. It is charged beforehand,
// because it grows as entries times reductions while the request grows only as their sum. The
// arguments need not be valid.
int64_t PlanningBytes(const Value& input, std::span<const Reduction> reductions,
                      const Weighting& weighting);

}  // namespace tdreduce::server
