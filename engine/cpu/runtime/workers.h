#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "engine/support/thread_pool.h"

namespace tdreduce::cpu {

// The compute threads, shared by all requests. They start when they are first needed, also in a
// forked child, and sleep when idle.
class Workers final : public ThreadPool {
 public:
  explicit Workers(int threads);
  ~Workers() override;

  int threads() const override { return threads_; }

  // A little work runs on the calling thread alone, and so does somewhat more if it would have to
  // wait for another caller. What `body` throws is thrown here.
  void Run(int64_t tasks, int64_t elements,
           absl::FunctionRef<void(int64_t, int64_t)> body) override;

 private:
  class Pool;

  // A forked child abandons its parent's pool, and makes another.
  Pool& OwnPool();

  const int threads_;
  std::atomic<Pool*> pool_;
};

// This thread's T, value-initialized on first use. For scratch too large for the stack.
template <class T>
T& ThreadScratch() {
  thread_local const std::unique_ptr<T> scratch = std::make_unique<T>();
  return *scratch;
}

}  // namespace tdreduce::cpu
