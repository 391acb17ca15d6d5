#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "server/admission/memory_budget.h"
#include "server/admission/memory_plan.h"
#include "server/admission/overload.h"

namespace tdreduce::server {
namespace {

using namespace std::chrono_literals;
using Account = MemoryBudget::Account;

// Large calls may hold 150 MiB together.
class MemoryBudgetTest : public testing::Test {
 protected:
  // Returns once the account is waiting.
  std::future<absl::Status> GrowLater(Account& account, int64_t bytes) {
    const int64_t before = budget.waiting();
    auto result = std::async(std::launch::async,
                             [this, &account, bytes] { return account.Grow(bytes, cancellation); });
    while (budget.waiting() == before && result.wait_for(1ms) != std::future_status::ready) {
    }
    return result;
  }

  MemoryBudget budget{160 * kMiB, /*max_wait=*/1h};
  Cancellation cancellation;
};

TEST_F(MemoryBudgetTest, ACallThatCanNeverFitIsRefusedForGood) {
  Account account(budget);
  ASSERT_TRUE(account.Grow(150 * kMiB, cancellation).ok());
  const absl::Status status = account.Grow(1, cancellation);
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_EQ(OverloadCause(status), std::nullopt);
}

TEST_F(MemoryBudgetTest, LargeCallsWaitInOrderAndSmallOnesPass) {
  Account holder(budget), first(budget), second(budget), small(budget);
  ASSERT_TRUE(holder.Grow(140 * kMiB, cancellation).ok());
  auto first_grown = GrowLater(first, 100 * kMiB);
  auto second_grown = GrowLater(second, 5 * kMiB);  // It would fit, but would overtake.
  EXPECT_EQ(budget.waiting(), 2);
  ASSERT_TRUE(holder.Grow(10 * kMiB, cancellation).ok());
  EXPECT_TRUE(small.Grow(kMiB, cancellation).ok());
  holder.Shrink(150 * kMiB);
  EXPECT_TRUE(first_grown.get().ok());
  EXPECT_TRUE(second_grown.get().ok());
  EXPECT_EQ(budget.used_bytes(), 106 * kMiB);
}

TEST_F(MemoryBudgetTest, TheYoungestBreaksADeadlock) {
  Account older(budget), younger(budget);
  ASSERT_TRUE(older.Grow(70 * kMiB, cancellation).ok());
  ASSERT_TRUE(younger.Grow(70 * kMiB, cancellation).ok());
  auto younger_grown = GrowLater(younger, 70 * kMiB);
  auto older_grown = std::async([&] { return older.Grow(70 * kMiB, cancellation); });
  EXPECT_EQ(OverloadCause(younger_grown.get()), kMemoryBusy);
  younger.Shrink(70 * kMiB);
  EXPECT_TRUE(older_grown.get().ok());
}

TEST_F(MemoryBudgetTest, CancellationEndsAWait) {
  Account holder(budget), waiter(budget);
  ASSERT_TRUE(holder.Grow(100 * kMiB, cancellation).ok());
  auto grown = GrowLater(waiter, 100 * kMiB);
  cancellation.Cancel();
  EXPECT_TRUE(absl::IsCancelled(grown.get()));
  EXPECT_EQ(budget.used_bytes(), 100 * kMiB);
}

TEST_F(MemoryBudgetTest, AWaitIsBounded) {
  MemoryBudget impatient(160 * kMiB, /*max_wait=*/1ms);
  Account holder(impatient), waiter(impatient);
  ASSERT_TRUE(holder.Grow(100 * kMiB, cancellation).ok());
  EXPECT_EQ(OverloadCause(waiter.Grow(100 * kMiB, cancellation)), kMemoryBusy);
}

TEST_F(MemoryBudgetTest, ManyThreadsStayWithinTheCapacityAndAllFinish) {
  std::atomic<int> completed = 0;
  const auto run_calls = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int call = 0; call < 200; ++call) {
      Account account(budget);
      absl::Status status;
      for (int step = 0; step < 3 && status.ok(); ++step) {
        status = account.Grow(static_cast<int64_t>(random() % (50 * kMiB)), cancellation);
        EXPECT_LE(budget.used_bytes(), 160 * kMiB);
        std::this_thread::yield();
      }
      EXPECT_TRUE(status.ok() || OverloadCause(status)) << status;
      completed += status.ok() ? 1 : 0;
    }
  };
  std::vector<std::jthread> threads(6);
  for (unsigned seed = 0; seed < threads.size(); ++seed)
    threads[seed] = std::jthread(run_calls, seed);
  threads.clear();
  EXPECT_GE(completed, 200);  // The oldest call is never the one refused.
  EXPECT_EQ(budget.used_bytes(), 0);
}

TEST(MemoryPlanTest, SharesAddUpAndHoldTheLargestMessage) {
  for (const int64_t mib : {32, 100, 512, 1024, 4096, 65536, 1 << 20}) {
    const MemoryPlan plan = PlanMemory(mib * kMiB).value();
    EXPECT_EQ(plan.upload_bytes + plan.work_bytes + plan.idle_pool_bytes +
                  plan.max_waiting * kStreamWindowBytes,
              mib * kMiB);
    EXPECT_GE(plan.upload_bytes, 2 * plan.max_message_bytes);
    EXPECT_GT(MemoryBudget(plan.work_bytes).max_call_bytes(), plan.max_message_bytes * 9 / 8);
    EXPECT_GE(plan.max_waiting, 32);
  }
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
