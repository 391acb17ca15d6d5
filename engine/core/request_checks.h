#pragma once

#include "absl/status/status.h"
#include "engine/core/request.h"
#include "tdreduce/partial.h"

// Checks for requests and partials that were built in process, and so have not passed the codec.
// The SDK uses them too, without the planner.
namespace tdreduce::core {

// Checks shapes, keys and dtypes, and with `needs_elements` that every tensor has its `data`.
absl::Status CheckTensors(const Request& request, bool needs_elements);
absl::Status CheckTensors(const Partial& partial, bool needs_elements);

}  // namespace tdreduce::core
