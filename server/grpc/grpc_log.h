#pragma once

#include <functional>

#include "server/telemetry/log.h"

namespace tdreduce::server {

// From now on the errors that gRPC would print go to the log at this level.
void CaptureGrpcLog(Level level);

// While it exists, and gRPC's log is captured, `on_reset` is called for each call in the process
// that gRPC resets because its memory quota is used up. To the call itself that looks like any
// cancellation: only gRPC's trace tells of it.
class QuotaResetWatch {
 public:
  explicit QuotaResetWatch(std::function<void()> on_reset);
  QuotaResetWatch(const QuotaResetWatch&) = delete;
  QuotaResetWatch& operator=(const QuotaResetWatch&) = delete;
  ~QuotaResetWatch();

 private:
  const std::function<void()> on_reset_;
};

}  // namespace tdreduce::server
