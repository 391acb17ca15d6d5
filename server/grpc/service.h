#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <vector>

#include "server/grpc/runtime.h"
#include "server/handlers/call.h"

namespace tdreduce::server {

// ReductionService as gRPC sees it. The runtime must outlive the service and its calls.
std::unique_ptr<grpc::Service> MakeService(const Runtime& runtime, std::vector<Method> methods);

}  // namespace tdreduce::server
