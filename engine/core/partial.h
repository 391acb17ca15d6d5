#pragma once

#include "absl/status/statusor.h"
#include "engine/core/call.h"
#include "engine/core/inputs.h"

namespace tdreduce::core {

// Compute for a request with `return_partial`, whose tensors are those of `inputs`.
absl::StatusOr<Outcome> ComputePartial(const ReduceRequest& request, Inputs& inputs,
                                       Context& context);

}  // namespace tdreduce::core
