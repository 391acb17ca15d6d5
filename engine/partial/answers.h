#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "engine/plan/plan.h"
#include "tdreduce/partial.h"

// What an accumulator gives in the end. It has joined at least one piece.
namespace tdreduce {

// The plan that one call with the whole input would have had, so results are laid out as there, and
// the same requests are refused. It is for WriteResults, not for a backend.
absl::StatusOr<Plan> PlanResults(const Accumulator& accumulator);

// Fills the plan's output block.
absl::Status WriteResults(const Accumulator& accumulator, const Plan& plan,
                          std::byte* output_block);

// The accumulator has no quantiles. The partial refers to the host's memory.
absl::StatusOr<Partial> ExportPartial(const Accumulator& accumulator);

}  // namespace tdreduce
