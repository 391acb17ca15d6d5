#pragma once

#include "absl/status/statusor.h"
#include "server/handlers/call.h"

namespace tdreduce::server {

// Serves a Compute call, and returns its summary.
absl::StatusOr<codec::Encoded> Compute(Call& call, MessageStream& messages);

}  // namespace tdreduce::server
