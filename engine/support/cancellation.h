#pragma once

#include <atomic>
#include <chrono>

#include "absl/status/status.h"

namespace tdreduce {

// Tells running work to stop, on request or at a deadline. Thread-safe.
class Cancellation {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Cancellation(Clock::time_point deadline = Clock::time_point::max())
      : deadline_(deadline) {}

  void Cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  // OK while the work is still wanted; after that CANCELLED or DEADLINE_EXCEEDED for good.
  absl::Status Check() const {
    if (deadline_ != Clock::time_point::max() && Clock::now() >= deadline_) {
      return absl::DeadlineExceededError("the deadline passed before the work was done");
    }
    if (cancelled_.load(std::memory_order_relaxed)) {
      return absl::CancelledError("the call was cancelled");
    }
    return absl::OkStatus();
  }

 private:
  Clock::time_point deadline_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace tdreduce
