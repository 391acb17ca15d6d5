#pragma once

#include "absl/status/statusor.h"
#include "server/handlers/call.h"
#include "server/handlers/computation.h"

namespace tdreduce::server {

absl::Status MergePartials(Call& call, const codec::Envelope<v1::MergePartialsRequest>& request,
                           codec::Envelope<v1::MergePartialsResponse>& response);

// The same for a Compute call, whose peer sends the partials one after another.
absl::StatusOr<core::Outcome> RunMerge(const v1::MergeOutline& outline, Call& call,
                                       Computation& computation);

}  // namespace tdreduce::server
