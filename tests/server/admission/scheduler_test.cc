#include "server/admission/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <filesystem>
#include <functional>
#include <latch>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>

namespace tdreduce::server {
namespace {

using namespace std::chrono_literals;

class SchedulerTest : public testing::Test {
 protected:
  Task& Spawn(const std::function<void(Task&)>& body) {
    Task& task = tasks.emplace_back(*scheduler);
    EXPECT_TRUE(task.Start([body, &task] { body(task); }));
    return task;
  }

  // Takes the slow lane's only thread until `release` opens.
  void OccupySlowLane(std::latch& release) {
    Spawn([&](Task& task) {
      task.BeforeWork(2 * kFastLaneWork);
      release.wait();
    });
    while (scheduler->waiting() > 0) std::this_thread::yield();
  }

  void Join() { scheduler.reset(); }

  std::deque<Task> tasks;
  std::optional<Scheduler> scheduler{1};
};

TEST_F(SchedulerTest, WaitingTasksHoldNoThread) {
  const auto threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const auto threads_before = threads();
  std::atomic<bool> go = false;
  std::atomic<int> sum = 0;
  for (int i = 1; i <= 300; ++i) {
    Spawn([&, i](Task& task) {
      const std::string on_the_stack = std::to_string(i);
      EXPECT_TRUE(task.Await([&] { return go.load(); }, 1h));
      sum += std::stoi(on_the_stack);
    });
  }
  EXPECT_LE(threads(), threads_before);
  EXPECT_EQ(sum, 0);
  go = true;
  for (Task& task : tasks) task.Wake();
  Join();
  EXPECT_EQ(sum, 300 * 301 / 2);
}

TEST_F(SchedulerTest, AWaitEndsAtItsTimeout) {
  std::atomic<bool> timed_out = false;
  Spawn([&](Task& task) { timed_out = !task.Await([] { return false; }, 1ms); });
  while (!timed_out) scheduler->Tick();
  Join();
}

TEST_F(SchedulerTest, AShortTaskRunsWhileALongPieceHoldsTheSlowLane) {
  std::latch release(1);
  OccupySlowLane(release);
  std::atomic<bool> go = false;
  Task& short_task = Spawn([&](Task& task) {
    task.Await([&] { return go.load(); }, 1h);
    task.BeforeWork(kFastLaneWork / 2);
    release.count_down();
  });
  go = true;
  short_task.Wake();
  Join();
  EXPECT_TRUE(release.try_wait());
}

TEST_F(SchedulerTest, TasksShareAThreadByTheSizeOfTheirPieces) {
  std::latch release(1);
  OccupySlowLane(release);
  std::string order;
  const auto pieces = [&](char name, int count, double work) {
    Spawn([&order, name, count, work](Task& task) {
      task.ExpectWork(2 * kFastLaneWork);
      for (int i = 0; i < count; ++i) {
        task.BeforeWork(work);
        order += name;
      }
    });
  };
  pieces('L', 3, 4.5e6);
  pieces('s', 12, 1e6);
  release.count_down();
  Join();
  EXPECT_EQ(order, "ssssLsssssLsssL");
}

TEST_F(SchedulerTest, AnExceptionUnwindsATaskThatHasChangedThreads) {
  std::string caught;
  Spawn([&](Task& task) {
    try {
      task.BeforeWork(2 * kFastLaneWork);
      throw std::runtime_error("thrown");
    } catch (const std::runtime_error& error) {
      caught = error.what();
    }
  });
  Join();
  EXPECT_EQ(caught, "thrown");
}

}  // namespace
}  // namespace tdreduce::server
