#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "engine/core/context.h"
#include "engine/plan/program.h"

// Calls on resident tensors, which lie on a GPU. To planners they are lazy like any tensor that is
// not in memory, so indices and weights are checked on a copy, and a call that the GPU fails can
// start over and read all of them from its Source. But programs are given their addresses.
namespace tdreduce::core {

// Closes the gaps in the output block that resident outputs leave.
void ShrinkOutputBlock(Program& program);

// At least the device memory that the program's tensors take beyond those that are used in place.
int64_t HeldOnGpuBytes(const Program& program);

// Whether work that ended so on the context's GPU should start over on the CPU. If so, the reason
// is in the context's report. UNIMPLEMENTED is for a step that no GPU runs, and needs no reason.
bool FallsBack(const absl::Status& status, Context& context);

}  // namespace tdreduce::core
