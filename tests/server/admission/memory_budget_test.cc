// Each rule of the policy, one at a time. simulation_test.cc mixes them.
#include "server/admission/memory_budget.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "server/admission/overload.h"

namespace tdreduce::server {
namespace {

using Stage = MemoryBudget::Stage;
using Use = MemoryBudget::Use;

class Caller {
 public:
  explicit Caller(MemoryBudget& budget) : account_(budget, [this] { ++wakes; }) {}

  void Ask(Use use, int64_t bytes, Stage stage, double work = MemoryBudget::kUnknownWork) {
    account_.Ask({use, bytes, /*kept_bytes=*/account_.bytes(), stage, 0, work});
  }
  // "runs", "waits", or the cause of its refusal.
  std::string state() const {
    const auto decision = account_.decision();
    return !decision ? "waits" : decision->ok() ? "runs" : OverloadCause(*decision).value();
  }
  MemoryBudget::Account& account() { return account_; }

  int wakes = 0;

 private:
  MemoryBudget::Account account_;
};

class MemoryBudgetTest : public testing::Test {
 protected:
  std::unique_ptr<Caller> Arrive(Use use, int64_t bytes, Stage stage = Stage::kAdmitted,
                                 double work = MemoryBudget::kUnknownWork) {
    auto caller = std::make_unique<Caller>(budget);
    caller->Ask(use, bytes, stage, work);
    return caller;
  }
  std::unique_ptr<Caller> Long(int64_t bytes, double work = 1e9) {
    return Arrive(Use::kLongCall, bytes, Stage::kAdmitted, work);
  }
  std::unique_ptr<Caller> Short(int64_t bytes) {
    return Arrive(Use::kShortCall, bytes, Stage::kAdmitted, 1e9);
  }
  std::unique_ptr<Caller> Stream(int64_t bytes) { return Arrive(Use::kStream, bytes); }
  std::unique_ptr<Caller> New(int64_t bytes) { return Arrive(Use::kLongCall, bytes, Stage::kNew); }
  std::unique_ptr<Caller> Unsized(Use use = Use::kUnsizedRequest) {
    return Arrive(use, 0, Stage::kNew);
  }

  MemoryBudget budget{
      {.main_bytes = 1000, .reserve_bytes = 100, .max_message_bytes = 400, .max_waiting = 4}};
};

TEST_F(MemoryBudgetTest, CallsWaitInOrderAndAreWokenOnce) {
  auto running = Long(800);
  auto first = Long(600);
  const auto second = Long(600);
  EXPECT_EQ(budget.load().waiting_calls, 2);
  running.reset();
  EXPECT_EQ(first->state(), "runs");
  EXPECT_EQ(first->wakes, 1);
  EXPECT_EQ(second->state(), "waits");
  first.reset();
  EXPECT_EQ(second->state(), "runs");
  EXPECT_EQ(budget.load().admitted_bytes, 600);
}

TEST_F(MemoryBudgetTest, CallsThatFitGoPastUntilOnlyTheyAreInTheWay) {
  auto earlier = Long(500);
  const auto large = Long(900);
  auto passer = Long(300);
  EXPECT_EQ(passer->state(), "runs");
  earlier.reset();
  const auto too_late = Long(300);
  EXPECT_EQ(too_late->state(), "waits");
  EXPECT_EQ(Short(20)->state(), "runs");
  passer.reset();
  EXPECT_EQ(large->state(), "runs");
}

TEST_F(MemoryBudgetTest, ACallThatWentPastIsPassedByThoseWithHalfItsWork) {
  auto earlier = Long(500);
  const auto large = Long(900);
  auto passer = Long(300, /*work=*/1000);
  earlier.reset();
  auto shorter = Long(300, /*work=*/500);
  EXPECT_EQ(shorter->state(), "runs");
  EXPECT_EQ(Long(300, /*work=*/501)->state(), "waits");
  EXPECT_EQ(New(300)->state(), "waits");
  passer.reset();
  const auto too_late = Long(300, /*work=*/500);
  EXPECT_EQ(too_late->state(), "waits");
  shorter.reset();
  EXPECT_EQ(large->state(), "runs");
}

TEST_F(MemoryBudgetTest, CallsGoPastOneThatWaitsForALaterStream) {
  auto earlier = Long(500);
  auto medium = Long(600);
  const auto large = Long(900);
  auto stream = Stream(300);  // It leaves room for the first in line, but not for the second.
  EXPECT_EQ(stream->state(), "runs");
  earlier.reset();
  medium.reset();
  EXPECT_EQ(large->state(), "waits");
  EXPECT_EQ(Long(300)->state(), "runs");
  EXPECT_EQ(New(300)->state(), "runs");
  EXPECT_EQ(Stream(10)->state(), "waits");
  stream.reset();
  EXPECT_EQ(large->state(), "runs");
}

TEST_F(MemoryBudgetTest, APlanGrowsOutOfTurnOnlyWhileItsCallIsLikelyToFit) {
  auto earlier = Long(700);
  const auto large = Long(600);
  const auto planner = New(20);
  const auto plan = [&](int64_t bytes) {
    planner->account().Ask({Use::kLongCall, bytes, 20, Stage::kNew, /*later_bytes=*/2 * bytes});
    return planner->state();
  };
  EXPECT_EQ(plan(100), "runs");
  EXPECT_EQ(plan(101), "waits");
  earlier.reset();
  EXPECT_EQ(large->state(), "runs");
  EXPECT_EQ(planner->state(), "runs");
}

TEST_F(MemoryBudgetTest, CallsGoPastOneThatWaitsForAnEarlierCallAndForThoseThatWait) {
  const auto earlier = Long(450);
  const auto large = Long(560);
  const auto holder = New(50);
  holder->Ask(Use::kLongCall, 900, Stage::kAdmitted);
  large->account().Withdraw();
  large->Ask(Use::kLongCall, 520, Stage::kAdmitted);
  EXPECT_EQ(large->state(), "waits");
  EXPECT_EQ(Long(300)->state(), "runs");
}

TEST_F(MemoryBudgetTest, OfThoseThatGoPastTheFirstGetsItsTurnToo) {
  const auto earlier = Stream(500);
  const auto large = Long(900);
  auto passer = Long(300);
  const auto medium = Long(400);
  auto small = Long(150);
  EXPECT_EQ(small->state(), "runs");
  passer.reset();
  const auto too_late = Long(150);
  EXPECT_EQ(too_late->state(), "waits");
  small.reset();
  EXPECT_EQ(medium->state(), "runs");
}

TEST_F(MemoryBudgetTest, AWaitingCallWhoseMemoryIsNeededIsNotStarvedByThoseThatGoPast) {
  const auto earlier = Stream(300);
  auto large = std::make_unique<Caller>(budget);
  auto holder = New(150);
  auto passer = Long(250);
  large->Ask(Use::kLongCall, 600, Stage::kAdmitted);
  holder->Ask(Use::kLongCall, 500, Stage::kAdmitted, /*work=*/1e9);
  const auto too_late = Long(150);
  EXPECT_EQ(too_late->state(), "waits");
  passer.reset();
  EXPECT_EQ(holder->state(), "runs");
  holder.reset();
  EXPECT_EQ(large->state(), "runs");
}

TEST_F(MemoryBudgetTest, AStreamOrHoursOfWorkGoPastOnlyIfTheyLeaveRoom) {
  auto earlier = Long(500);
  const auto large = Long(900);
  const auto small_stream = Stream(80);
  const auto another = Stream(80);
  EXPECT_EQ(small_stream->state(), "runs");
  EXPECT_EQ(another->state(), "waits");
  EXPECT_EQ(Long(80, /*work=*/1e13)->state(), "waits");
  earlier.reset();
  EXPECT_EQ(large->state(), "runs");
}

TEST_F(MemoryBudgetTest, TheReserveIsForShortCallsAndAlwaysHasRoomForSmallerOnes) {
  const auto full = Long(1000);
  EXPECT_EQ(Long(10)->state(), "waits");
  EXPECT_EQ(Stream(10)->state(), "waits");
  const auto first = Short(50);
  const auto second = Short(50);
  EXPECT_EQ(first->state(), "runs");
  EXPECT_EQ(second->state(), "waits");
  EXPECT_EQ(Short(30)->state(), "runs");
}

TEST_F(MemoryBudgetTest, NewCallsLeaveRoomForTheirOwnAdmission) {
  const auto first = New(300);
  const auto second = New(300);
  const auto third = New(300);
  EXPECT_EQ(third->state(), "waits");
  first->Ask(Use::kLongCall, 700, Stage::kAdmitted);
  EXPECT_EQ(first->state(), "runs");
}

TEST_F(MemoryBudgetTest, UnsizedRequestsHaveOnePlaceForSureAndHalfOfThePoolAtMost) {
  auto in_slot = Unsized();
  const auto in_main = Unsized();
  const auto chunk = Unsized(Use::kUnsizedStream);
  const auto request = Unsized();
  EXPECT_EQ(in_main->state(), "runs");
  EXPECT_EQ(request->state(), "waits");
  const auto declared = Long(600);
  EXPECT_EQ(declared->state(), "runs");
  in_slot->account().ShrinkTo(10);
  EXPECT_EQ(request->state(), "waits");
  in_slot->Ask(Use::kShortCall, 30, Stage::kNew);
  EXPECT_EQ(request->state(), "runs");
  EXPECT_EQ(chunk->state(), "waits");
}

TEST_F(MemoryBudgetTest, AnAdmittedCallGrowsBeforeNewOnesStart) {
  auto earlier = Long(700);
  const auto waiting = Long(400);
  const auto stream = Stream(100);
  stream->Ask(Use::kStream, 700, Stage::kAdmitted);
  earlier.reset();
  EXPECT_EQ(stream->state(), "runs");
  EXPECT_EQ(waiting->state(), "waits");
}

TEST_F(MemoryBudgetTest, InADeadlockANewCallIsRefusedBeforeAnAdmittedOne) {
  const auto stream = Stream(500);
  auto newcomer = New(400);
  const auto bystander = New(10);
  bystander->Ask(Use::kLongCall, 900, Stage::kAdmitted);
  stream->Ask(Use::kStream, 700, Stage::kAdmitted);
  newcomer->Ask(Use::kLongCall, 600, Stage::kAdmitted);
  EXPECT_EQ(newcomer->state(), kMemoryBusy);
  newcomer.reset();
  EXPECT_EQ(stream->state(), "runs");
  EXPECT_EQ(bystander->state(), "waits");
}

TEST_F(MemoryBudgetTest, OfStreamsThatBlockEachOtherTheOneThatGrewFails) {
  auto median = Stream(50);
  const auto mean = Stream(600);
  const auto idle = Stream(5);
  const auto newcomer = New(5);
  median->Ask(Use::kStream, 385, Stage::kAdmitted);
  newcomer->Ask(Use::kLongCall, 100, Stage::kAdmitted);
  median->Ask(Use::kStream, 450, Stage::kAdmitted);
  EXPECT_EQ(median->state(), "waits");
  mean->Ask(Use::kStream, 650, Stage::kAdmitted);
  EXPECT_EQ(median->state(), kMemoryBusy);
  median.reset();
  EXPECT_EQ(mean->state(), "runs");
  EXPECT_EQ(newcomer->state(), "runs");
}

TEST_F(MemoryBudgetTest, AFullQueueRefusesOnlyNewCallsThatWouldWait) {
  const auto running = Long(900);
  const auto stream = Arrive(Use::kStream, 10, Stage::kStarted);
  std::vector<std::unique_ptr<Caller>> queue;
  queue.reserve(4);
  for (int i = 0; i < 4; ++i) queue.push_back(Long(500));
  EXPECT_EQ(Long(500)->state(), kQueueFull);
  EXPECT_EQ(Short(10)->state(), "runs");
  stream->Ask(Use::kStream, 200, Stage::kAdmitted);
  EXPECT_EQ(stream->state(), "waits");
}

TEST_F(MemoryBudgetTest, AWaitingCallKeepsOnlyWhatItUsesAndMayLeave) {
  const auto running = Long(600);
  const auto call = New(300);
  call->account().Ask({.use = Use::kLongCall, .bytes = 500, .kept_bytes = 20});
  EXPECT_EQ(budget.load().bytes, 620);
  call->account().Withdraw();
  EXPECT_EQ(budget.load().waiting_calls, 0);
}

TEST_F(MemoryBudgetTest, ThePeakIsThatOfAdmittedCallsSinceTheLastLook) {
  const auto running = Long(600);
  const auto upload = Unsized();
  Long(300);
  EXPECT_EQ(budget.TakeAdmittedPeak(), 900);
  EXPECT_EQ(budget.TakeAdmittedPeak(), 600);
}

}  // namespace
}  // namespace tdreduce::server
