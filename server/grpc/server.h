#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "server/grpc/options.h"

namespace tdreduce::server {

// The ports in use; 0 for an endpoint that is off or is a Unix socket.
struct Ports {
  int service = 0;
  int health = 0;
  int metrics = 0;
};

// Serves an engine over gRPC, with health, reflection and metrics.
class Server {
 public:
  // The server is listening when this returns. The engine must outlive it, and should keep no more
  // idle memory than `options.memory` allows.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Engine& engine,
                                                       const ServerOptions& options);

  // Cancels whatever Stop has not finished.
  virtual ~Server() = default;

  virtual Ports ports() const = 0;

  // Reports NOT_SERVING from now on, but goes on serving.
  virtual void Drain() = 0;

  // Takes no new calls, and returns once those in flight have ended. After `timeout` it cancels
  // them.
  virtual void Stop(std::chrono::milliseconds timeout) = 0;
};

}  // namespace tdreduce::server
