#include "server/admission/gate.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <string>
#include <thread>

#include "server/admission/overload.h"
#include "server/admission/worker_pool.h"

namespace tdreduce::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

// Two uploads of up to 100 bytes, four places in the queue, and a clock that the test moves.
class GateTest : public testing::Test {
 protected:
  struct Visitor final : Gate::Visitor {
    Visitor(std::string name, std::vector<std::string>& events)
        : name(std::move(name)), events(events) {}
    void OnAdmitted() override { events.push_back(name + " admitted"); }
    void OnRefused(const absl::Status& status) override {
      events.push_back(name + " " +
                       OverloadCause(status).value_or(absl::StatusCodeToString(status.code())));
    }
    void OnStuck() override { events.push_back(name + " stuck"); }

    std::string name;
    std::vector<std::string>& events;
  };

  // Each letter is a visitor.
  void Enter(std::string_view names) {
    for (const char name : names) {
      gate.Enter(visitors[name] = std::make_shared<Visitor>(std::string(1, name), events));
    }
  }
  void Leave(char name) { gate.Leave(*visitors.at(name)); }
  void Pass(Gate::Clock::duration time) {
    now += time;
    gate.Tick();
  }
  std::vector<std::string> News() { return std::exchange(events, {}); }

  std::vector<std::string> events;
  std::map<char, std::shared_ptr<Visitor>> visitors;
  Gate::Clock::time_point now;
  Gate gate{{.capacity_bytes = 250,
             .max_message_bytes = 100,
             .max_waiting = 4,
             .max_wait = 30s,
             .transfer_timeout = 60s,
             .contended_upload_timeout = 2s,
             .now = [this] { return now; }}};
};

TEST_F(GateTest, AdmitsWhatFitsQueuesSomeAndRefusesTheRest) {
  Enter("abcdefg");
  EXPECT_THAT(News(), ElementsAre("a admitted", "b admitted", "g queue_full"));
  EXPECT_EQ(gate.load().waiting, 4);
  EXPECT_EQ(gate.load().bytes, 200);
}

TEST_F(GateTest, AnArrivedMessageCountsAtItsRealSize) {
  Enter("abc");
  News();
  gate.Hold(*visitors['a'], 51);
  EXPECT_THAT(News(), IsEmpty());
  gate.Hold(*visitors['a'], 50);
  EXPECT_THAT(News(), ElementsAre("c admitted"));
}

TEST_F(GateTest, ServesTheQueueFromBothEnds) {
  Enter("abcdef");
  News();
  for (const char name : {'a', 'c', 'f', 'd'}) Leave(name);
  EXPECT_THAT(News(), ElementsAre("c admitted", "f admitted", "d admitted", "e admitted"));
}

TEST_F(GateTest, ACallThatLeavesTheQueueIsNotAdmitted) {
  Enter("abcd");
  News();
  Leave('c');
  Leave('a');
  EXPECT_THAT(News(), ElementsAre("d admitted"));
  Leave('b');
  Leave('d');
  EXPECT_EQ(gate.load().calls, 0);
  EXPECT_EQ(gate.load().bytes, 0);
}

TEST_F(GateTest, TheNewestSlowUploadMakesWayOnlyIfSomeoneWaits) {
  Enter("ab");
  News();
  Pass(10s);
  EXPECT_THAT(News(), IsEmpty());
  Enter("c");
  Pass(0s);
  EXPECT_THAT(News(), ElementsAre("b slow_upload"));
  Pass(1s);  // The last upload is left alone.
  EXPECT_THAT(News(), IsEmpty());
  Leave('b');
  EXPECT_THAT(News(), ElementsAre("c admitted"));
}

TEST_F(GateTest, AContendedUploadGetsItsTime) {
  Enter("abc");
  News();
  Pass(1999ms);
  EXPECT_THAT(News(), IsEmpty());
  Pass(1ms);
  EXPECT_THAT(News(), ElementsAre("b slow_upload"));
}

TEST_F(GateTest, WaitingTimesOutAndWorkDoesNot) {
  Enter("abc");
  News();
  gate.Hold(*visitors['a'], 100);
  gate.Hold(*visitors['b'], 100);
  Pass(29s);
  EXPECT_THAT(News(), IsEmpty());
  Pass(1h);
  EXPECT_THAT(News(), ElementsAre("c queue_timeout"));
}

TEST_F(GateTest, AStalledSenderIsRefusedAndThenCutOff) {
  Enter("a");
  Pass(60s);
  Pass(60s);
  Pass(60s);
  EXPECT_THAT(News(), ElementsAre("a admitted", "a DEADLINE_EXCEEDED", "a stuck"));
}

TEST_F(GateTest, AStalledReceiverIsCutOff) {
  Enter("a");
  gate.StartReply(*visitors['a']);
  Pass(59s);
  EXPECT_THAT(News(), ElementsAre("a admitted"));
  Pass(1s);
  EXPECT_THAT(News(), ElementsAre("a stuck"));
}

TEST(GateThreadsTest, AdmitsEveryoneOnceAndNeverTooMany) {
  constexpr int kCalls = 2000;
  struct Shared {
    Gate gate{{.capacity_bytes = 300,
               .max_message_bytes = 100,
               .max_waiting = kCalls,
               .contended_upload_timeout = 1h}};
    std::atomic<int> uploading = 0;
    std::latch done{kCalls};
    WorkerPool workers{4};
  } shared;
  struct Upload final : Gate::Visitor, std::enable_shared_from_this<Upload> {
    explicit Upload(Shared& shared) : shared(shared) {}
    void OnAdmitted() override {
      EXPECT_LE(++shared.uploading, 3);
      shared.workers.Submit([this, self = shared_from_this()] {
        --shared.uploading;
        shared.gate.Hold(*this, 10);
        shared.gate.Tick();
        shared.gate.Leave(*this);
        shared.done.count_down();
      });
    }
    void OnRefused(const absl::Status& status) override { FAIL() << status; }
    void OnStuck() override { FAIL(); }
    Shared& shared;
  };
  const auto enter_half = [&] {
    for (int i = 0; i < kCalls / 2; ++i) shared.gate.Enter(std::make_shared<Upload>(shared));
  };
  const std::jthread other(enter_half);
  enter_half();
  shared.done.wait();
  EXPECT_EQ(shared.gate.load().calls, 0);
  EXPECT_EQ(shared.gate.load().bytes, 0);
}

}  // namespace
}  // namespace tdreduce::server
