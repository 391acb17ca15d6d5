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
  explicit WorkerPool(int threads);
  // Runs the remaining tasks first.
  ~WorkerPool();

  void Submit(std::function<void()> task);

  int64_t waiting() const;

 private:
  void Work();

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tdreduce::server
