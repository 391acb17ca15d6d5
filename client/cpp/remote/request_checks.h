#pragma once

#include "absl/status/status.h"
#include "engine/core/request.h"

namespace tdreduce {
inline namespace sdk {

// Checks shapes, keys and batch sizes, so that the request can be written. With `needs_elements`
// every tensor must have them too. The planner checks the rest.
absl::Status CheckTensors(const core::Request& request, bool needs_elements);

// Whether the reply to a checked request takes at most `bytes`, whatever the planner makes of it.
bool HasSmallReply(const core::Request& request, int64_t bytes);

}  // namespace sdk
}  // namespace tdreduce
