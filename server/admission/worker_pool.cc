#include "server/admission/worker_pool.h"

#include <system_error>
#include <utility>

namespace tdreduce::server {

WorkerPool::WorkerPool(int max_threads) : max_threads_(max_threads) {
  threads_.emplace_back([this] { Work(); });
}

WorkerPool::~WorkerPool() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  wake_.notify_all();
}

void WorkerPool::Submit(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (busy_ + tasks_.size() > threads_.size() && std::ssize(threads_) < max_threads_) {
      try {
        threads_.emplace_back([this] { Work(); });
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the task just waits.
      }
    }
  }
  wake_.notify_one();
}

int64_t WorkerPool::waiting() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(tasks_);
}

void WorkerPool::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [this] { return closing_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++busy_;
    lock.unlock();
    std::exchange(task, nullptr)();  // What it holds is freed before the lock is taken again.
    lock.lock();
    --busy_;
  }
}

}  // namespace tdreduce::server
