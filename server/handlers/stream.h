#pragma once

#include "absl/status/statusor.h"
#include "server/handlers/call.h"
#include "server/handlers/computation.h"

namespace tdreduce::server {

// Reads the rest of a stream, up to where the client closes its side, and reduces it. `Request` is
// the type of its messages: ReduceStreamRequest or ComputeRequest.
template <class Request>
absl::StatusOr<core::Outcome> RunStream(const v1::StreamHeader& header, Call& call,
                                        MessageStream& messages, Computation& computation);

// Fails unless the client closes its side next. `last` names what came before, for the error.
absl::Status AwaitClose(MessageStream& messages, const char* last);

absl::StatusOr<codec::Encoded> ReduceStream(Call& call, MessageStream& messages);

}  // namespace tdreduce::server
