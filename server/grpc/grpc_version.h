#pragma once

// The oldest releases have no version header.
#if __has_include(<grpcpp/version_info.h>)
#include <grpcpp/version_info.h>
#endif

#if defined(GRPC_CPP_VERSION_MINOR) && (GRPC_CPP_VERSION_MAJOR > 1 || GRPC_CPP_VERSION_MINOR >= 65)
#define TDREDUCE_GRPC_USES_ABSL_LOG
#endif

namespace tdreduce::server {

// Whether gRPC is known to take in a whole message before it checks the size, as 1.51 does.
#ifdef GRPC_CPP_VERSION_MINOR
inline constexpr bool kGrpcBuffersOversizedMessages = false;
#else
inline constexpr bool kGrpcBuffersOversizedMessages = true;
#endif

}  // namespace tdreduce::server
