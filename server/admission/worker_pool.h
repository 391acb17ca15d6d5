#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tdreduce::server {

// Runs tasks in order of arrival on threads that, unlike gRPC's and TBB's, may block. Thread-safe.
class WorkerPool {
 public:
  // All threads but the first start when they are first needed.
  explicit WorkerPool(int max_threads);
  // Runs the remaining tasks first.
  ~WorkerPool();

  void Submit(std::function<void()> task);

  int64_t waiting() const;

 private:
  void Work();

  const int max_threads_;
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  size_t busy_ = 0;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tdreduce::server
