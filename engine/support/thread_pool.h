#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tdreduce {

// Threads that share a loop. This base class runs it on the calling thread. cpu::Workers runs it on
// the CPU backend's threads, so that those can also copy and merge between two programs.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  static ThreadPool& Serial() {
    static ThreadPool serial;
    return serial;
  }

  virtual int threads() const { return 1; }

  // Calls `body(begin, end)` on ranges that together cover [0, tasks), and returns when all are
  // done. `elements` is the work in all, in elements that a sum could read in that time.
  virtual void Run(int64_t tasks, int64_t /*elements*/,
                   absl::FunctionRef<void(int64_t, int64_t)> body) {
    if (tasks > 0) body(0, tasks);
  }
};

}  // namespace tdreduce
