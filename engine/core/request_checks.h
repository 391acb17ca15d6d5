#pragma once

#include "absl/status/status.h"
#include "engine/core/request.h"
#include "tdreduce/partial.h"

// The checks of what did not come over the wire. The SDK uses them too, without the planner.
namespace tdreduce::core {

// Checks shapes, keys and dtypes, and with `needs_elements` that every tensor has its `data`.
absl::Status CheckTensors(const Request& request, bool needs_elements);
absl::Status CheckTensors(const Partial& partial, bool needs_elements);

}  // namespace tdreduce::core
