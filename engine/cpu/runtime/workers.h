#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace tdreduce::cpu {

// The compute threads, shared by all requests.
class Workers {
 public:
  explicit Workers(int threads);
  ~Workers();

  int threads() const { return threads_; }

  // Calls `body(begin, end)` on ranges that together cover [0, tasks), and returns when all are
  // done. `elements` is the work in all: a little of it runs on the calling thread alone, and so
  // does somewhat more if it would have to wait for another caller.
  void Run(int64_t tasks, int64_t elements, absl::FunctionRef<void(int64_t, int64_t)> body);

 private:
  struct Arena;

  const int threads_;
  const std::unique_ptr<Arena> arena_;
};

// This thread's T, value-initialized on first use. For scratch too large for the stack.
template <class T>
T& ThreadScratch() {
  thread_local const std::unique_ptr<T> scratch = std::make_unique<T>();
  return *scratch;
}

}  // namespace tdreduce::cpu
