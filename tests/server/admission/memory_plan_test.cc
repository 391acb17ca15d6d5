#include "server/admission/memory_plan.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <string>

#include "engine/support/memory_limit.h"

namespace tdreduce::server {
namespace {

int64_t SumOfParts(const MemoryPlan& plan) {
  return plan.main_bytes + plan.reserve_bytes + plan.max_message_bytes + plan.idle_pool_bytes +
         plan.staging_bytes + plan.max_waiting * kStreamWindowBytes;
}

TEST(MemoryPlanTest, PartsAddUpAndHoldTheLargestMessageWithItsDecodedCopy) {
  for (const int64_t mib : {32, 100, 512, 1024, 4096, 65536, 1 << 20}) {
    const MemoryPlan plan = PlanMemory(mib * kMiB).value();
    EXPECT_EQ(SumOfParts(plan), mib * kMiB);
    EXPECT_EQ(SumOfParts(plan.WithGpu()), mib * kMiB);
    EXPECT_GT(plan.WithGpu().staging_bytes, 0);
    EXPECT_GT(plan.max_call_bytes(), plan.max_message_bytes * 17 / 8);
    EXPECT_GT(plan.max_call_bytes(), plan.total_bytes / 2);
    EXPECT_GE(plan.max_waiting, 32);
  }
}

// Under 32 MiB the core's cuts, and so the last bits of results, may depend on it.
TEST(MemoryPlanTest, ASmallServerStillGivesACall32MiB) {
  EXPECT_GE(PlanMemory(128 * kMiB).value().WithGpu().max_call_bytes(), 32 * kMiB);
}

TEST(MemoryPlanTest, RefusesWhatCannotWork) {
  EXPECT_FALSE(PlanMemory(31 * kMiB).ok());
  EXPECT_FALSE(PlanMemory(512 * kMiB, 129 * kMiB).ok());
  EXPECT_FALSE(PlanMemory(65536 * kMiB, 2048 * kMiB).ok());
  EXPECT_FALSE(PlanMemory(512 * kMiB, -kMiB).ok());
  EXPECT_FALSE(PlanMemory(512 * kMiB, 0, -1).ok());
  EXPECT_FALSE(PlanMemory(512 * kMiB, 0, 513).ok());
}

int64_t DefaultMemoryGiven(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "cgroups-" + std::to_string(getpid());
  for (const auto& [name, contents] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << contents;
  }
  const int64_t bytes = DefaultMemoryBytes(root);
  std::filesystem::remove_all(root);
  return bytes;
}

TEST(DefaultMemoryTest, FollowsTheTightestCgroup) {
  EXPECT_EQ(DefaultMemoryGiven({{"proc/self/cgroup", "0::/pod/app\n"},
                                {"sys/fs/cgroup/pod/memory.max", "268435456\n"},
                                {"sys/fs/cgroup/pod/app/memory.max", "max\n"}}),
            192 * kMiB);
  EXPECT_EQ(DefaultMemoryGiven({{"proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n0::/\n"},
                                {"sys/fs/cgroup/memory/memory.limit_in_bytes", "134217728\n"}}),
            96 * kMiB);
}

TEST(DefaultMemoryTest, TakesHalfTheMachineWithoutALimit) {
  EXPECT_NEAR(
      DefaultMemoryGiven({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}}),
      sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2.0, kMiB);
}

}  // namespace
}  // namespace tdreduce::server
