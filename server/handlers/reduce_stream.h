#pragma once

#include "absl/status/statusor.h"
#include "server/handlers/call.h"

namespace tdreduce::server {

inline constexpr const char* kReduceStream = "ReduceStream";

// Reads a whole stream and answers it. The reply may refer to memory held for the call.
absl::StatusOr<codec::Encoded> ReduceStream(Call& call, MessageStream& messages);

}  // namespace tdreduce::server
