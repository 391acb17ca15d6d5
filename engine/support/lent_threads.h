#pragma once

#include <utility>

#include "engine/support/thread_pool.h"

namespace tdreduce {

// While it exists, the sources and sinks that this thread calls share their copying among `pool`.
// It is passed through a thread-local because they are made before the call that they serve, and
// often apart from any engine.
class LentThreads {
 public:
  explicit LentThreads(ThreadPool& pool) : outer_(std::exchange(current_, &pool)) {}
  LentThreads(const LentThreads&) = delete;
  LentThreads& operator=(const LentThreads&) = delete;
  ~LentThreads() { current_ = outer_; }

  static ThreadPool& Get() { return current_ != nullptr ? *current_ : ThreadPool::Serial(); }

 private:
  static inline thread_local ThreadPool* current_ = nullptr;

  ThreadPool* const outer_;
};

}  // namespace tdreduce
