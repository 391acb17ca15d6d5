#pragma once

#include "server/gated_call.h"
#include "server/runtime.h"

namespace tdreduce::server {

// Serves one ReduceStream call. The reactor frees itself when the call is done.
RawReactor* StartStreamCall(const Runtime& runtime, grpc::CallbackServerContext& context);

}  // namespace tdreduce::server
