#pragma once

#include <vector>

#include "server/handlers/call.h"

namespace tdreduce::server {

inline constexpr const char* kServiceName = "tdreduce.v1.ReductionService";

// The unary RPCs of the service.
std::vector<UnaryMethod> UnaryMethods();

}  // namespace tdreduce::server
