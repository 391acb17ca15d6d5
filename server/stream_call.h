#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/runtime.h"

namespace tdreduce::server {

using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Serves one ReduceStream call. The reactor frees itself when the call is done.
RawReactor* StartStreamCall(const Runtime& runtime, grpc::CallbackServerContext& context);

}  // namespace tdreduce::server
