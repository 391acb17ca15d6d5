#include "server/volume/io_threads.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <optional>

namespace tdreduce::server {
namespace {

// One thread of each kind, so any wait in the wrong place would hang the test.
TEST(IoThreadsTest, AVolumeThatHangsHoldsUpOnlyTheCallsThatReadIt) {
  IoThreads io(1);
  std::optional<Scheduler> scheduler(std::in_place, 1);
  Task reading(*scheduler);
  Task queued(*scheduler);
  Task computing(*scheduler);
  Cancellation cancellation;
  std::latch has_begun(1);
  std::latch volume(1);
  std::latch others(2);
  std::atomic<bool> has_read = false;

  ASSERT_TRUE(reading.Start([&] {
    reading.BeforeWork(2 * kFastLaneWork);
    const absl::Status status = io.Run(reading, cancellation, [&] {
      has_begun.count_down();
      volume.wait();
      return absl::NotFoundError("gone");
    });
    EXPECT_EQ(status, absl::NotFoundError("gone"));
    has_read = true;
  }));
  has_begun.wait();
  ASSERT_TRUE(queued.Start([&] {
    const auto never = [] { return absl::InternalError("it ran"); };
    EXPECT_TRUE(absl::IsCancelled(io.Run(queued, cancellation, never)));
    others.count_down();
  }));
  ASSERT_TRUE(computing.Start([&] {
    computing.BeforeWork(2 * kFastLaneWork);
    others.count_down();
  }));

  cancellation.Cancel();
  reading.Wake();
  queued.Wake();
  others.wait();
  EXPECT_FALSE(has_read);
  volume.count_down();
  scheduler.reset();
  EXPECT_TRUE(has_read);
}

}  // namespace
}  // namespace tdreduce::server
