#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "engine/plan/plan.h"
#include "tdreduce/partial.h"

// What an accumulator gives in the end. It has joined at least one piece.
namespace tdreduce {

// The plan that one call with the whole input would have had, so results are laid out as there, and
// the same requests are refused. It is for WriteResults, not for a backend.
absl::StatusOr<Plan> PlanResults(const Accumulator& accumulator);

// Writes the plan's outputs, in parts that are boxes of the results. States are finalized for at
// most `part_cells` at a time, and those of deferred rows exist only for so long.
absl::Status WriteResults(Accumulator& accumulator, const Plan& plan, int64_t part_cells,
                          PartWriter write);

// The accumulator has no quantiles, and must not be used again: each state is freed once it is
// exported. The partial refers to the host's memory.
absl::StatusOr<Partial> ExportPartial(Accumulator& accumulator);

}  // namespace tdreduce
