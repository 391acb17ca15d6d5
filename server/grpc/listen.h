#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/telemetry/metrics_endpoint.h"

// Opens the addresses that the flags name. Errors name the flag.
namespace tdreduce::server {

// `address` is HOST:PORT or a Unix socket, for which `port` becomes 0.
absl::StatusOr<std::unique_ptr<grpc::Server>> ListenForGrpc(
    grpc::ServerBuilder& builder, const char* flag, const std::string& address,
    std::shared_ptr<grpc::ServerCredentials> credentials, int& port);

// `address` is HOST:PORT.
absl::StatusOr<std::unique_ptr<MetricsEndpoint>> ListenForScrapes(
    const char* flag, const std::string& address, std::function<std::string()> page);

}  // namespace tdreduce::server
