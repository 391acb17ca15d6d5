#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <new>
#include <thread>
#include <vector>

#include "absl/base/config.h"
#include "engine/cpu/runtime/workers.h"
#include "gtest/gtest.h"

namespace tdreduce::testing {
namespace {

TEST(CpuWorkers, ShortWorkDoesNotWaitForLongWork) {
  cpu::Workers workers(1);
  std::latch started(1);
  std::latch may_end(1);
  const std::jthread holder([&] {
    workers.Run(1, INT64_MAX, [&](int64_t, int64_t) {
      started.count_down();
      may_end.wait();
    });
  });
  started.wait();
  std::atomic<int64_t> done = 0;
  workers.Run(8, 1 << 20, [&](int64_t begin, int64_t end) { done += end - begin; });
  may_end.count_down();
  EXPECT_EQ(done, 8);
}

// Returns only if two threads run its tasks at once.
void Meet(cpu::Workers& workers) {
  std::latch both(2);
  workers.Run(2, INT64_MAX, [&](int64_t, int64_t) { both.arrive_and_wait(); });
}

TEST(CpuWorkers, NestedLoopsOfManyCallersRunEachTaskOnceOnFewThreads) {
  cpu::Workers workers(3);
  std::vector<std::atomic<int>> runs(size_t{7} * 50);
  std::atomic<int> running = 0;
  const auto inner = [&](int64_t outer) {
    workers.Run(50, INT64_MAX, [&](int64_t begin, int64_t end) {
      EXPECT_LE(++running, 3);
      for (int64_t task = begin; task < end; ++task) ++runs[outer * 50 + task];
      --running;
    });
  };
  std::vector<std::jthread> callers(5);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 40; ++round) {
        workers.Run(7, INT64_MAX, [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) inner(task);
        });
      }
    });
  }
  callers.clear();
  for (const int count : runs) EXPECT_EQ(count, 5 * 40);
}

TEST(CpuWorkers, WhatAnyThreadThrowsReachesTheCaller) {
  cpu::Workers workers(2);
  std::latch both(2);
  const auto fail = [&](int64_t, int64_t) {
    both.arrive_and_wait();
    throw std::bad_alloc();
  };
  EXPECT_THROW(workers.Run(2, INT64_MAX, fail), std::bad_alloc);
  Meet(workers);
}

// ThreadSanitizer lets no child of a process with threads start one.
#if !defined(ABSL_HAVE_THREAD_SANITIZER)
TEST(CpuWorkers, AChildForkedWhileAllThreadsAreBusyHasThreadsOfItsOwn) {
  cpu::Workers workers(2);
  std::latch started(2);
  std::latch may_end(1);
  const std::jthread holder([&] {
    workers.Run(2, INT64_MAX, [&](int64_t, int64_t) {
      started.count_down();
      may_end.wait();
    });
  });
  started.wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    Meet(workers);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  may_end.count_down();
  EXPECT_EQ(status, 0);
}
#endif

}  // namespace
}  // namespace tdreduce::testing
