// The budget, the scheduler and the pool together, on real threads.
#include "server/admission/budgeted_host.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <random>
#include <thread>

#include "engine/support/status.h"
#include "server/admission/memory_plan.h"
#include "server/admission/overload.h"

namespace tdreduce::server {
namespace {

using namespace std::chrono_literals;

class BudgetedHostTest : public testing::Test {
 protected:
  using Handler = std::function<absl::Status(BudgetedHost&, Task&)>;

  struct HostedCall {
    explicit HostedCall(Scheduler& scheduler) : task(scheduler) {}
    void Cancel() {
      cancellation.Cancel();
      task.Wake();
    }

    Task task;
    Cancellation cancellation;
    std::promise<absl::Status> promise;
    std::future<absl::Status> outcome = promise.get_future();
  };

  HostedCall& Begin(const Handler& handler) {
    HostedCall& call = calls.emplace_back(scheduler);
    EXPECT_TRUE(call.task.Start([this, &call, handler] {
      absl::Status status;
      {
        BudgetedHost host(admission, call.task, call.cancellation, [](double) {});
        status = handler(host, call.task);
      }
      call.promise.set_value(std::move(status));  // TSan cannot see Abseil count references.
    }));
    return call;
  }

  // It holds nearly all of the main pool until `released`.
  HostedCall& FillMemory() {
    return Begin([this](BudgetedHost& host, Task& task) {
      TDREDUCE_RETURN_IF_ERROR(host.Admit({.memory_bytes = plan.max_call_bytes()}));
      task.Await([this] { return released.load(); }, 1h);
      return absl::OkStatus();
    });
  }

  static absl::Status NeedEightMiB(BudgetedHost& host, Task& /*task*/) {
    return host.Admit({.memory_bytes = 8 * kMiB});
  }

  const MemoryPlan plan = PlanMemory(32 * kMiB).value();
  MemoryBudget budget{{plan.main_bytes, plan.reserve_bytes, plan.max_message_bytes, 10'000}};
  HostPool pool{plan.idle_pool_bytes};
  std::atomic<bool> released = false;
  std::deque<HostedCall> calls;
  Scheduler scheduler{2};
  // A sanitizer's own memory is resident too, so this limit is never reached.
  const ResidentMemory resident{int64_t{1} << 60, budget, pool, scheduler};
  Admission admission{budget,           pool, resident, plan.max_call_bytes(), /*queue_timeout=*/1h,
                      /*max_work=*/1e12};
  std::jthread clock{[this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) scheduler.Tick();
  }};
};

TEST_F(BudgetedHostTest, WhatCouldNeverRunIsRefusedAtOnceWithItsLimit) {
  HostedCall& holder = FillMemory();
  const auto refusal = [&](const core::Estimate& estimate) {
    const absl::Status status =
        Begin([&](BudgetedHost& host, Task&) { return host.Admit(estimate); }).outcome.get();
    EXPECT_TRUE(absl::IsResourceExhausted(status) && !OverloadCause(status)) << status;
    return std::string(status.message());
  };
  EXPECT_EQ(refusal({.work = 3e12}),
            "the call would touch about 3e+12 elements; the limit is 1e+12 (the server's "
            "--max_work)");
  EXPECT_EQ(refusal({.memory_bytes = INT64_MAX}),
            "the call needs at least 9223372036854775807 bytes of memory; the limit is 18153472, "
            "which follows from max_memory_mb");
  released = true;
  holder.task.Wake();
  EXPECT_EQ(holder.outcome.get(), absl::OkStatus());
}

TEST_F(BudgetedHostTest, AWaitEndsWithMemoryACancellationOrTheTimeout) {
  HostedCall& holder = FillMemory();
  HostedCall& patient = Begin(NeedEightMiB);
  HostedCall& leaving = Begin(NeedEightMiB);
  admission.queue_timeout = 5ms;
  EXPECT_EQ(OverloadCause(Begin(NeedEightMiB).outcome.get()), kQueueTimeout);
  leaving.Cancel();
  EXPECT_TRUE(absl::IsCancelled(leaving.outcome.get()));
  EXPECT_EQ(budget.load().waiting_calls, 1);
  released = true;
  holder.task.Wake();
  EXPECT_EQ(patient.outcome.get(), absl::OkStatus());
}

TEST_F(BudgetedHostTest, ASteadyStreamKeepsItsShareBetweenChunks) {
  std::atomic<bool> go = false;
  std::promise<void> first_chunk_done;
  HostedCall& stream = Begin([&](BudgetedHost& host, Task& task) {
    TDREDUCE_RETURN_IF_ERROR(host.StartStream(kMiB));
    for (int chunk = 0; chunk < 3; ++chunk) {
      TDREDUCE_RETURN_IF_ERROR(host.Admit({.memory_bytes = CallHost::BlockCost(12 * kMiB)}));
      TDREDUCE_RETURN_IF_ERROR(host.Allocate(12 * kMiB, Lifetime::kPiece).status());
      host.EndPiece();
      if (chunk == 0) first_chunk_done.set_value();
      task.Await([&] { return go.load(); }, 1h);
    }
    return absl::OkStatus();
  });
  first_chunk_done.get_future().wait();
  HostedCall& newcomer = Begin(NeedEightMiB);
  EXPECT_EQ(budget.load().waiting_calls, 1);
  go = true;
  stream.task.Wake();
  EXPECT_EQ(stream.outcome.get(), absl::OkStatus());
  EXPECT_EQ(newcomer.outcome.get(), absl::OkStatus());
}

TEST_F(BudgetedHostTest, AnUnsizedMessageGivesItsRoomBackHoweverSmallItIs) {
  const auto stream = [&](BudgetedHost& host, Task&) {
    TDREDUCE_RETURN_IF_ERROR(host.StartStream(0));
    TDREDUCE_RETURN_IF_ERROR(host.HoldUnsizedMessage(/*of_stream=*/true));
    EXPECT_GT(budget.load().bytes, plan.max_message_bytes);
    TDREDUCE_RETURN_IF_ERROR(host.HoldMessages(40, 40));
    EXPECT_LT(budget.load().bytes, 2 * kCallOverheadBytes);
    return absl::OkStatus();
  };
  EXPECT_EQ(Begin(stream).outcome.get(), absl::OkStatus());
}

TEST_F(BudgetedHostTest, PlanningStopsOnceTheCallerHasLeft) {
  HostedCall& call = Begin([&](BudgetedHost& host, Task& task) {
    TDREDUCE_RETURN_IF_ERROR(host.Reserve(1, Lifetime::kPiece));
    task.Await([&] { return released.load(); }, 1h);
    return host.Reserve(1, Lifetime::kPiece);
  });
  call.cancellation.Cancel();
  released = true;
  call.task.Wake();
  EXPECT_TRUE(absl::IsCancelled(call.outcome.get()));
}

TEST_F(BudgetedHostTest, ThousandsOfCallsAllEndAndNeverShareOrExceedMemory) {
  std::atomic<int64_t> allocated = 0;
  const auto handle = [&](uint64_t seed, BudgetedHost& host, Task& task) -> absl::Status {
    std::mt19937_64 random(seed);
    const int64_t bytes = (int64_t{1} << random() % 23) + static_cast<int64_t>(random() % 999);
    const bool grows = seed % 16 == 0;
    if (seed % 5 == 0) TDREDUCE_RETURN_IF_ERROR(host.HoldUnsizedMessage(/*of_stream=*/grows));
    TDREDUCE_RETURN_IF_ERROR(host.HoldMessages(bytes / 64, bytes / 64));
    if (grows) TDREDUCE_RETURN_IF_ERROR(host.StartStream(0));
    TDREDUCE_RETURN_IF_ERROR(
        host.Admit({.memory_bytes = CallHost::BlockCost(bytes), .work = 4.0 * bytes}));
    for (int piece = 0; piece < 3; ++piece) {
      const absl::StatusOr<std::byte*> block =
          host.Allocate(bytes, grows ? Lifetime::kCall : Lifetime::kPiece);
      EXPECT_TRUE(block.ok() || grows || absl::IsCancelled(block.status())) << block.status();
      TDREDUCE_RETURN_IF_ERROR(block.status());
      EXPECT_LE(allocated += bytes, plan.main_bytes + plan.reserve_bytes);
      const auto mark = static_cast<std::byte>(seed);
      (*block)[bytes - 1] = mark;
      if (random() % 8 == 0) task.Await([] { return false; }, 1ms);  // Its peer stalls.
      const absl::Status status = host.BeforeRun(static_cast<double>(bytes));
      EXPECT_EQ((*block)[bytes - 1], mark);
      allocated -= bytes;
      TDREDUCE_RETURN_IF_ERROR(status);
      host.EndPiece();
    }
    return absl::OkStatus();
  };
  constexpr size_t kCalls = 2000;
  constexpr size_t kAtOnce = 100;
  std::mt19937_64 random(0);
  for (size_t i = 0; i < kCalls; ++i) {
    Begin([&handle, i](BudgetedHost& host, Task& task) { return handle(i, host, task); });
    if (i % 10 == 0) calls[i - random() % std::min(i + 1, kAtOnce)].Cancel();
    if (i >= kAtOnce) calls[i - kAtOnce].outcome.wait();
  }
  size_t done = 0;
  for (HostedCall& call : calls) {
    const absl::Status status = call.outcome.get();
    EXPECT_TRUE(status.ok() || absl::IsCancelled(status) || OverloadCause(status) == kMemoryBusy)
        << status;
    done += status.ok() ? 1 : 0;
  }
  EXPECT_GT(done, kCalls * 3 / 4);
  EXPECT_EQ(budget.load().bytes, 0);
}

}  // namespace
}  // namespace tdreduce::server
