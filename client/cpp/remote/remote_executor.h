#pragma once

#include <memory>
#include <string>

#include "client/cpp/executor.h"

namespace tdreduce {
inline namespace sdk {

// Computes on the server at `address`. It checks the options, and connects to nothing yet.
absl::StatusOr<std::shared_ptr<const Executor>> MakeRemoteExecutor(const std::string& address,
                                                                   const ClientOptions& options);

}  // namespace sdk
}  // namespace tdreduce
