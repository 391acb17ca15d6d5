#include <atomic>
#include <latch>
#include <thread>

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

}  // namespace
}  // namespace tdreduce::testing
