#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/support/cancellation.h"
#include "server/admission/scheduler.h"

namespace tdreduce::server {

// Threads that wait for a volume, so that those of the Scheduler never do. Thread-safe.
class IoThreads {
 public:
  explicit IoThreads(int threads);

  // For the task itself: runs `work` on one of the threads, and suspends the task meanwhile. Work
  // that has begun is always waited for, since it writes to the task's memory. Other work is
  // dropped if the call is cancelled, which must wake the task.
  absl::Status Run(Task& task, const Cancellation& cancellation,
                   absl::FunctionRef<absl::Status()> work);

 private:
  struct Job;

  void Work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any has_jobs_;
  std::list<Job*> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace tdreduce::server
