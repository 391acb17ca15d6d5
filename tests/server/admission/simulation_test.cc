// Thousands of calls arrive, stall, leave and grow in simulated time, against the real policy. No
// wait has a timeout here, so a deadlock or a starved call shows as one that never ends.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "server/admission/memory_budget.h"
#include "server/admission/overload.h"

namespace tdreduce::server {
namespace {

using Stage = MemoryBudget::Stage;
using Use = MemoryBudget::Use;

// The proportions of a server with 512 MiB, in KiB.
constexpr MemoryBudget::Options kPools = {
    .main_bytes = 288 << 10, .reserve_bytes = 32 << 10, .max_message_bytes = 128 << 10};

struct Step {
  MemoryBudget::Request request;
  double seconds = 0;  // For which the call then runs.
};

struct SimulatedCall {
  std::string kind;
  std::deque<Step> steps;
  std::unique_ptr<MemoryBudget::Account> account;
  int64_t held = 0;  // By the simulation's own count, while the call runs.
  bool is_running = false;
  Stage stage = Stage::kNew;
  double waited = 0;  // The longest time for any one step.
  double waiting_since = 0;
  std::string outcome;
};

class Simulation {
 public:
  Simulation(uint64_t seed, int64_t max_waiting) : random_(seed), budget_(Pools(max_waiting)) {}

  // Each arrives after about `gap` seconds. One in `leaving` gives up at some time.
  void Run(int count, double gap, const std::vector<std::string>& kinds, int leaving) {
    double arrival = 0;
    for (int i = 0; i < count; ++i) {
      arrival += gap * Between(0.01, 8);
      SimulatedCall& call = Add(kinds[random_() % kinds.size()], arrival);
      if (leaving > 0 && random_() % leaving == 0) {
        events_.emplace(arrival + Between(0.001, 100), [this, &call] { End(call, "left"); });
      }
    }
    RunEvents();
  }

  // So many clients of each kind make one call after another, for that long.
  void KeepCalling(const std::map<std::string, int>& clients, double seconds) {
    repeats_until_ = seconds;
    for (const auto& [kind, count] : clients) {
      for (int i = 0; i < count; ++i) Add(kind, Between(1, 10));
    }
    RunEvents();
  }

  int Count(const std::string& kind, const std::string& outcome) const {
    return static_cast<int>(std::ranges::count_if(calls, [&](const SimulatedCall& call) {
      return (kind.empty() || call.kind == kind) && call.outcome == outcome;
    }));
  }

  double LongestWait(const std::string& kind) const {
    double longest = 0;
    for (const SimulatedCall& call : calls) {
      if (call.kind == kind) longest = std::max(longest, call.waited);
    }
    return longest;
  }

 private:
  static MemoryBudget::Options Pools(int64_t max_waiting) {
    MemoryBudget::Options options = kPools;
    options.max_waiting = max_waiting;
    return options;
  }

  void RunEvents() {
    while (!events_.empty() && !testing::Test::HasFailure()) {
      auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
      CheckBudget();
    }
    for (const SimulatedCall& call : calls) ASSERT_NE(call.outcome, "") << call.kind;
    EXPECT_EQ(budget_.load().bytes, 0);
    EXPECT_EQ(budget_.load().admitted_calls, 0);
  }

  SimulatedCall& Add(const std::string& kind, double arrival) {
    SimulatedCall& call = calls.emplace_back();
    call.kind = kind;
    call.steps = repeats_until_ > 0 ? CrowdStepsOf(kind) : StepsOf(kind);
    for (auto& [request, seconds] : call.steps) {
      const bool is_known = request.stage == Stage::kAdmitted && request.use != Use::kStream;
      if (is_known) request.work = 1e9 * seconds;
    }
    events_.emplace(arrival, [this, &call] { Arrive(call); });
    return call;
  }

  // The shares and the times that the clients of tests/soak/loads.py have on two cores.
  std::deque<Step> CrowdStepsOf(const std::string& kind) {
    struct Needs {
      Use use;
      int64_t plan;
      int64_t share;
      double seconds;
      int64_t grown = 0;
    };
    static const std::map<std::string, Needs> kNeeds = {
        {"rows", {Use::kStream, 0, 27'600, 4}},
        {"large", {Use::kLongCall, 0, 23'000, 3}},
        {"hours", {Use::kLongCall, 26'600, 50'000, 60}},
        {"mean stream", {Use::kStream, 0, 8'400, 3}},
        {"median stream", {Use::kStream, 0, 5'000, 0.1, 88'000}},
        {"trickle", {Use::kStream, 0, 700, 60}},
        {"slow holder", {Use::kStream, 0, 140'500, 60}},
        {"median", {Use::kLongCall, 0, 145'500, 1}},
        {"quantile", {Use::kLongCall, 0, 65'000, 0.2}},
        {"slow upload", {Use::kShortCall, 0, 13'500, 6}},
        {"leaves", {Use::kStream, 49'000, 144'500, 2}}};
    const Needs needs = kNeeds.at(kind);
    const bool is_stream = needs.use == Use::kStream;
    const Stage stage = is_stream ? Stage::kStarted : Stage::kNew;
    const Use planning = is_stream ? Use::kStream : Use::kShortCall;
    std::deque<Step> steps = {{{Use::kShortCall, 200}, 0.001}};
    int64_t held = 110;
    if (is_stream) steps.push_back({{Use::kStream, 400, std::exchange(held, 400), stage}, 0.01});
    while (held < needs.plan) {
      const int64_t grown = std::min(held * 9 / 8 + 500, needs.plan);
      steps.push_back({{planning, grown, std::exchange(held, grown), stage, 2 * grown}, 0.02});
    }
    const double seconds = needs.seconds * Between(0.98, needs.seconds < 60 ? 1.5 : 1.02);
    steps.push_back({{needs.use, needs.share, held, Stage::kAdmitted}, seconds});
    for (held = needs.share; held < needs.grown; held += 5000) {
      steps.push_back({{needs.use, held + 5000, held, Stage::kAdmitted}, seconds});
    }
    return steps;
  }

  // Evenly on a logarithmic scale.
  double Between(double least, double most) {
    return least * std::pow(most / least, static_cast<double>(random_() >> 11) * 0x1p-53);
  }
  int64_t Size(int64_t least, int64_t most) {
    return std::llround(Between(static_cast<double>(least), static_cast<double>(most)));
  }
  // One peer in fifty stalls until the transfer timeout.
  double PeerSeconds(double usual) { return random_() % 50 == 0 ? 120 : usual * Between(0.2, 5); }

  std::deque<Step> StepsOf(const std::string& kind) {
    const int64_t all = kPools.main_bytes / 32 * 31;
    const Step planning = {{Use::kShortCall, 200}, 0.001};
    if (kind == "tiny") return {planning, {{Use::kShortCall, 200, 0, Stage::kAdmitted}, 0.001}};
    if (kind == "medium") {
      return {planning, {{Use::kLongCall, Size(20'000, 90'000), 8, Stage::kAdmitted}, 0.5}};
    }
    if (kind == "huge") return {planning, {{Use::kLongCall, all, 8, Stage::kAdmitted}, 0.5}};
    if (kind == "compute") {
      const int64_t plan = Size(8, all / 2);
      return {planning,
              {{Use::kShortCall, plan + 200, 8}, 0.01},
              {{Use::kLongCall, Size(plan, all), plan, Stage::kAdmitted}, PeerSeconds(0.5)}};
    }
    if (kind == "declared" || kind == "undeclared") {
      const int64_t message = Size(1, kPools.max_message_bytes);
      const Step decoding = {{Use::kShortCall, message * 17 / 8 + 200, message}, 0.02};
      const Step working = {{Use::kLongCall, Size(message, all), message, Stage::kAdmitted}, 0.1};
      if (kind == "undeclared")
        return {{{Use::kUnsizedRequest}, PeerSeconds(0.1)}, decoding, working};
      return {{{Use::kShortCall, decoding.request.bytes}, PeerSeconds(0.1)}, working};
    }
    int64_t share = Size(1000, 60'000);
    std::deque<Step> steps = {planning,
                              {{Use::kStream, 1000, 8, Stage::kStarted}, PeerSeconds(0.1)}};
    if (random_() % 2 == 0) steps.push_back({{Use::kUnsizedStream, 0, 1000}, 0.5});
    steps.push_back({{Use::kStream, share, 1000, Stage::kAdmitted}, PeerSeconds(2)});
    for (int chunk = 0; kind == "median" && chunk < 12 && share < all; ++chunk) {
      const int64_t grown = std::min(share + Size(4000, 60'000), all);
      steps.push_back({{Use::kStream, grown, share, Stage::kAdmitted}, PeerSeconds(0.1)});
      share = grown;
    }
    return steps;
  }

  void Arrive(SimulatedCall& call) {
    call.account = std::make_unique<MemoryBudget::Account>(
        budget_, [this, &call] { events_.emplace(now_, [this, &call] { Proceed(call); }); });
    open_.push_back(&call);
    Ask(call);
  }

  void Ask(SimulatedCall& call) {
    if (!call.outcome.empty()) return;
    if (call.steps.empty()) return End(call, "done");
    call.is_running = false;
    call.waiting_since = now_;
    if (call.account->Ask(call.steps.front().request)) Proceed(call);
  }

  void Proceed(SimulatedCall& call) {
    if (!call.outcome.empty()) return;
    const absl::Status decision = call.account->decision().value();
    if (!decision.ok()) return End(call, OverloadCause(decision).value());
    const auto [request, seconds] = call.steps.front();
    call.steps.pop_front();
    call.waited = std::max(call.waited, now_ - call.waiting_since);
    const bool unsized = request.use == Use::kUnsizedRequest || request.use == Use::kUnsizedStream;
    call.held = unsized ? request.kept_bytes + kPools.max_message_bytes : request.bytes;
    call.stage = std::max(call.stage, request.stage);
    call.is_running = true;
    events_.emplace(now_ + seconds, [this, &call] { Ask(call); });
  }

  void End(SimulatedCall& call, const std::string& outcome) {
    if (!call.outcome.empty()) return;
    // Only a call that grows can be refused once it is admitted.
    if (call.stage == Stage::kAdmitted && call.kind != "median") {
      EXPECT_TRUE(outcome == "done" || outcome == "left") << call.kind << " " << outcome;
    }
    call.outcome = outcome;
    call.account.reset();
    std::erase(open_, &call);
    if (now_ < repeats_until_) Add(call.kind, now_ + 0.01);
  }

  void CheckBudget() const {
    int64_t total = 0;
    for (const SimulatedCall* call : open_) {
      const int64_t bytes = call->account->bytes();
      total += bytes;
      if (call->is_running && bytes < call->held) FAIL() << call->kind << " lost memory";
    }
    ASSERT_EQ(total, budget_.load().bytes);
    ASSERT_LE(total, kPools.main_bytes + kPools.reserve_bytes + kPools.max_message_bytes);
  }

  std::mt19937_64 random_;
  double now_ = 0;
  double repeats_until_ = 0;
  std::multimap<double, std::function<void()>> events_;
  MemoryBudget budget_;
  std::vector<SimulatedCall*> open_;

 public:
  std::deque<SimulatedCall> calls;  // After the budget, which their accounts use.
};

TEST(SimulationTest, EveryCallEndsWithinTheBudget) {
  const std::vector<std::string> kinds = {"tiny",       "compute", "declared", "huge",
                                          "undeclared", "mean",    "median"};
  std::map<std::string, int> outcomes;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation(seed, /*max_waiting=*/seed % 2 == 0 ? 16 : 64);
    simulation.Run(1000, /*gap=*/seed < 4 ? 0.3 : 3, kinds, /*leaving=*/8);
    for (const SimulatedCall& call : simulation.calls) ++outcomes[call.outcome];
    for (const std::string& kind : kinds) EXPECT_GT(simulation.Count(kind, "done"), 0) << kind;
  }
  for (const char* outcome : {"done", "left", kQueueFull, kMemoryBusy}) {
    EXPECT_GT(outcomes[outcome], 0) << outcome;
  }
}

TEST(SimulationTest, ACrowdThatKnowsItsSizesAllSucceedsAndTinyCallsNeverWait) {
  Simulation simulation(/*seed=*/1, /*max_waiting=*/512);
  simulation.Run(400, /*gap=*/0.01, {"tiny", "medium", "medium", "huge"}, /*leaving=*/0);
  EXPECT_EQ(simulation.Count("", "done"), 400);
  EXPECT_EQ(simulation.LongestWait("tiny"), 0);
  EXPECT_GT(simulation.LongestWait("medium"), 10);
}

// The medium calls overlap for minutes on end, so the pool would never be empty by itself.
TEST(SimulationTest, ACallThatNeedsEverythingGetsItsTurnInASteadyFlow) {
  std::vector<std::string> kinds(200, "medium");
  kinds.emplace_back("huge");
  Simulation simulation(/*seed=*/2, /*max_waiting=*/512);
  simulation.Run(3000, /*gap=*/0.12, kinds, /*leaving=*/0);
  EXPECT_EQ(simulation.Count("", "done"), 3000);
  EXPECT_GT(simulation.Count("huge", "done"), 5);
  EXPECT_LT(simulation.LongestWait("huge"), 10);
}

// The pool seldom has room for two slow holders, so a large call may wait for all four in turn: 240
// seconds. Beyond that it should wait for about one more minute-long call at most.
TEST(SimulationTest, CrowdsThatKeepCallingAllGetTheirTurn) {
  const std::map<std::string, int> clients = {
      {"rows", 8},          {"large", 15},      {"hours", 2},       {"mean stream", 6},
      {"median stream", 1}, {"trickle", 10},    {"slow holder", 4}, {"median", 1},
      {"quantile", 200},    {"slow upload", 8}, {"leaves", 3}};
  for (uint64_t seed = 0; seed < 2; ++seed) {
    Simulation simulation(seed, /*max_waiting=*/512);
    simulation.KeepCalling(clients, /*seconds=*/1200);
    EXPECT_EQ(simulation.Count("", "done"), std::ssize(simulation.calls));
    for (const auto& [kind, count] : clients) EXPECT_LT(simulation.LongestWait(kind), 330) << kind;
  }
}

}  // namespace
}  // namespace tdreduce::server
