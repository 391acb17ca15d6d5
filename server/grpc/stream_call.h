#pragma once

#include "server/grpc/admitted_call.h"
#include "server/grpc/runtime.h"

namespace tdreduce::server {

// Serves one ReduceStream call. The reactor frees itself when the call is done.
RawReactor* StartStreamCall(const Runtime& runtime, grpc::CallbackServerContext& context);

}  // namespace tdreduce::server
