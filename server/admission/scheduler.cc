#include "server/admission/scheduler.h"

#include <algorithm>
#include <new>
#include <optional>
#include <utility>

#include "engine/cpu/runtime/spare_thread.h"

namespace tdreduce::server {
namespace {

// About what a change of threads costs. Less is not worth a look at the queue, and each turn counts
// as at least this much.
constexpr double kMinTurnWork = 1 << 16;
constexpr size_t kMaxIdleFibers = 64;

}  // namespace

Scheduler::Scheduler(int threads_per_lane) {
  for (Lane* lane : {&fast_lane_, &slow_lane_}) {
    for (int i = 0; i < threads_per_lane; ++i) threads_.emplace_back([this, lane] { Work(*lane); });
  }
}

Scheduler::~Scheduler() {
  std::unique_lock lock(mutex_);
  no_tasks_.wait(lock, [this] { return tasks_.empty(); });
  closing_ = true;
  fast_lane_.has_work.notify_all();
  slow_lane_.has_work.notify_all();
}

void Scheduler::Tick() {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  for (Task* task : tasks_) {
    if (task->state_ == Task::State::kWaiting && task->wait_until_ <= now) Enqueue(*task);
  }
}

void Scheduler::Trim() {
  std::vector<std::unique_ptr<Fiber>> freed;
  const std::lock_guard lock(mutex_);
  freed.swap(idle_fibers_);
}

int64_t Scheduler::waiting() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(fast_lane_.ready) + std::ssize(slow_lane_.ready);
}

Scheduler::Lane& Scheduler::LaneOf(const Task& task) {
  return task.is_slow_ ? slow_lane_ : fast_lane_;
}

void Scheduler::Enqueue(Task& task) {
  Lane& lane = LaneOf(task);
  task.queued_work_ = std::max(std::exchange(task.piece_work_, 0), kMinTurnWork);
  task.finish_time_ = std::max(task.finish_time_, lane.virtual_time) + task.queued_work_;
  task.state_ = Task::State::kReady;
  lane.ready.emplace(task.finish_time_, &task);
  lane.has_work.notify_one();
}

void Scheduler::Work(Lane& lane) {
  while (true) {
    std::unique_lock lock(mutex_);
    lane.has_work.wait(lock, [&] { return closing_ || !lane.ready.empty(); });
    if (closing_) return;
    Task& task = *lane.ready.begin()->second;
    lane.virtual_time += task.queued_work_ / static_cast<double>(lane.ready.size());
    lane.ready.erase(lane.ready.begin());
    task.state_ = Task::State::kRunning;
    task.was_woken_ = false;  // It looks at what it waits for before it next waits.
    lock.unlock();

    std::optional<cpu::SpareThread> receiver;  // On two cores this gains a stream an eighth.
    if (task.is_receiving_) receiver.emplace();
    AfterRun(task, task.fiber_->Resume());
  }
}

void Scheduler::AfterRun(Task& task, bool has_ended) {
  if (!has_ended) {
    const std::lock_guard lock(mutex_);
    task.state_ = Task::State::kWaiting;
    if (task.is_yielding_ || task.was_woken_) Enqueue(task);
    return;
  }
  std::unique_ptr<Fiber> fiber = std::move(task.fiber_);
  // It may hold the last reference to the task, so it goes last.
  const std::function<void()> body = std::exchange(task.body_, nullptr);
  const std::lock_guard lock(mutex_);
  if (idle_fibers_.size() < kMaxIdleFibers) idle_fibers_.push_back(std::move(fiber));
  tasks_.erase(task.place_);
  if (tasks_.empty()) no_tasks_.notify_all();
}

bool Task::Start(std::function<void()> body) {
  std::unique_lock lock(scheduler_.mutex_);
  if (scheduler_.idle_fibers_.empty()) {
    lock.unlock();
    try {
      fiber_ = std::make_unique<Fiber>();
    } catch (const std::bad_alloc&) {
      return false;
    }
    lock.lock();
  } else {
    fiber_ = std::move(scheduler_.idle_fibers_.back());
    scheduler_.idle_fibers_.pop_back();
  }
  place_ = scheduler_.tasks_.insert(scheduler_.tasks_.end(), this);
  lock.unlock();
  body_ = std::move(body);
  scheduler_.AfterRun(*this, fiber_->Start(body_));
  return true;
}

void Task::Wake() {
  const std::lock_guard lock(scheduler_.mutex_);
  was_woken_ = true;
  if (state_ == State::kWaiting) scheduler_.Enqueue(*this);
}

bool Task::Await(absl::FunctionRef<bool()> is_done, Clock::duration timeout) {
  if (is_done()) return true;
  wait_until_ = Clock::now() + timeout;
  is_yielding_ = false;
  while (true) {
    fiber_->Suspend();
    if (is_done()) return true;
    if (Clock::now() >= wait_until_) return false;
  }
}

void Task::BeforeWork(double work) {
  total_work_ += work;
  piece_work_ += work;
  if (piece_work_ >= kMinTurnWork) TakeTurn();
}

void Task::ExpectWork(double work) {
  if (total_work_ + work <= kFastLaneWork) return;
  total_work_ += work;
  TakeTurn();
}

void Task::TakeTurn() {
  {
    const std::lock_guard lock(scheduler_.mutex_);
    Scheduler::Lane& lane = scheduler_.LaneOf(*this);
    const double finish_time = std::max(finish_time_, lane.virtual_time) + piece_work_;
    if (!is_slow_ && total_work_ > kFastLaneWork) {
      is_slow_ = true;
      finish_time_ = 0;  // Each lane has its own time.
    } else if (lane.ready.empty() || finish_time <= lane.ready.begin()->first) {
      finish_time_ = finish_time;
      lane.virtual_time +=
          std::exchange(piece_work_, 0) / static_cast<double>(lane.ready.size() + 1);
      return;
    }
  }
  is_yielding_ = true;
  fiber_->Suspend();
}

}  // namespace tdreduce::server
