#pragma once

#include <vector>

#include "server/handlers/call.h"

namespace tdreduce::server {

inline constexpr const char* kServiceName = "tdreduce.v1.ReductionService";

// The RPCs of the service.
std::vector<Method> Methods();

}  // namespace tdreduce::server
