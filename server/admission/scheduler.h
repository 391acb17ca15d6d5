#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/admission/fiber.h"

namespace tdreduce::server {

// A call stays in the fast lane until it has asked for this much work, in elements touched: some
// milliseconds of sums, or some tens of the costliest functions.
inline constexpr double kFastLaneWork = 8 << 20;

class Task;

// Runs any number of tasks on a few threads. A task that waits holds none.
//
// Tasks announce each piece of work, and take turns between pieces by weighted fair queueing, so
// one with little to do goes ahead of a crowd and none is starved. A piece cannot be interrupted,
// so tasks that have done little have a lane of threads to themselves. Thread-safe.
class Scheduler {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Scheduler(int threads_per_lane);
  // Waits for all tasks to end.
  ~Scheduler();

  // Wakes the tasks whose time to wait is over. To be called several times a second.
  void Tick();
  // Frees the stacks that are kept for reuse.
  void Trim();

  // Tasks that are ready, and wait for a thread.
  int64_t waiting() const;

 private:
  friend class Task;

  struct Lane {
    std::multimap<double, Task*> ready;  // By the virtual time at which their pieces would end.
    double virtual_time = 0;             // The work that each task has had, were it shared evenly.
    std::condition_variable has_work;
  };

  void Work(Lane& lane);
  void AfterRun(Task& task, bool has_ended);
  // These need the lock.
  Lane& LaneOf(const Task& task);
  void Enqueue(Task& task);

  mutable std::mutex mutex_;
  Lane fast_lane_;
  Lane slow_lane_;
  std::list<Task*> tasks_;
  std::condition_variable no_tasks_;
  std::vector<std::unique_ptr<Fiber>> idle_fibers_;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

// One call's thread of control. Start and Wake may be called from anywhere, and the rest only by
// the task itself.
class Task {
 public:
  using Clock = Scheduler::Clock;

  explicit Task(Scheduler& scheduler) : scheduler_(scheduler) {}

  // Runs `body` on this thread until it first waits, and from then on in the lanes. That saves a
  // small call one change of threads. `body` must not throw, and must keep the task alive. Returns
  // false if there is no memory for a stack.
  [[nodiscard]] bool Start(std::function<void()> body);

  // Has the task look again at what it waits for.
  void Wake();

  // Waits until `is_done()`, and returns false if that takes longer than `timeout`.
  bool Await(absl::FunctionRef<bool()> is_done, Clock::duration timeout);

  // Announces a piece of work, and lets other tasks go first if it is their turn.
  void BeforeWork(double work);
  // Moves to the slow lane now if this much is still to come.
  void ExpectWork(double work);

  // Says that the task's next message is being received while it computes, which takes a core.
  void SetReceiving() { is_receiving_ = true; }

 private:
  friend class Scheduler;

  enum class State : uint8_t { kRunning, kReady, kWaiting };

  void TakeTurn();

  Scheduler& scheduler_;
  // These belong to the thread that runs the task.
  std::function<void()> body_;
  std::unique_ptr<Fiber> fiber_;
  double total_work_ = 0;
  double piece_work_ = 0;  // Announced, and not yet part of `finish_time_`.
  bool is_yielding_ = false;
  bool is_receiving_ = false;
  Clock::time_point wait_until_;
  // The scheduler's lock guards these.
  std::list<Task*>::iterator place_;
  State state_ = State::kRunning;
  bool was_woken_ = false;
  bool is_slow_ = false;
  double finish_time_ = 0;
  double queued_work_ = 0;
};

}  // namespace tdreduce::server
