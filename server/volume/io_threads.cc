#include "server/volume/io_threads.h"

#include <chrono>
#include <new>
#include <optional>
#include <utility>

#include "engine/support/status.h"

namespace tdreduce::server {

// It lies on the task's stack, and the lock guards it.
struct IoThreads::Job {
  Task& task;
  absl::FunctionRef<absl::Status()> work;
  bool has_begun = false;
  std::optional<absl::Status> outcome = std::nullopt;
};

IoThreads::IoThreads(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }
}

absl::Status IoThreads::Run(Task& task, const Cancellation& cancellation,
                            absl::FunctionRef<absl::Status()> work) {
  TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
  Job job{task, work};
  std::unique_lock lock(mutex_);
  const auto place = jobs_.insert(jobs_.end(), &job);
  lock.unlock();
  has_jobs_.notify_one();

  const auto is_over = [&] {
    const std::lock_guard guard(mutex_);
    if (!job.has_begun && !job.outcome && !cancellation.Check().ok()) {
      jobs_.erase(place);
      job.outcome = cancellation.Check();
    }
    return job.outcome.has_value();
  };
  while (!task.Await(is_over, std::chrono::hours(1))) continue;
  return job.outcome.value_or(absl::OkStatus());
}

void IoThreads::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_jobs_.wait(lock, stop, [this] { return !jobs_.empty(); })) {
    Job& job = *jobs_.front();
    jobs_.pop_front();
    job.has_begun = true;
    lock.unlock();
    absl::Status outcome;
    try {
      outcome = job.work();
    } catch (const std::bad_alloc&) {
      outcome = TooLarge("the system refused memory");
    }
    lock.lock();
    // Under the lock, since the task may end as soon as it sees the outcome.
    job.outcome = std::move(outcome);
    job.task.Wake();
  }
}

}  // namespace tdreduce::server
