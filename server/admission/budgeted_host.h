#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/support/cancellation.h"
#include "engine/support/host_pool.h"
#include "server/admission/call_host.h"
#include "server/admission/memory_budget.h"
#include "server/admission/resident_memory.h"
#include "server/admission/scheduler.h"

namespace tdreduce::server {

// What the hosts of all calls share.
struct Admission {
  MemoryBudget& budget;
  HostPool& pool;
  const ResidentMemory& resident;
  int64_t max_call_bytes = 0;
  std::chrono::milliseconds queue_timeout;
  double max_work = 0;
};

// Takes a call's memory from the budget and its turns from the scheduler. Its methods are for the
// call's task, but it may be destroyed on any thread, and after the task.
class BudgetedHost final : public CallHost {
 public:
  // `on_wait` is told the seconds of each wait for memory or a turn.
  BudgetedHost(const Admission& admission, Task& task, const Cancellation& cancellation,
               std::function<void(double)> on_wait);

  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override;
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override;
  absl::Status Admit(const core::Estimate& estimate) override;
  absl::Status BeforeRun(double work) override;
  int64_t held_bytes() const override { return piece_.bytes + call_.bytes + message_bytes_; }
  void Release(int64_t bytes) override { call_.bytes -= bytes; }
  void EndPiece() override { piece_ = {}; }
  void KeepPiece() override;

  // The rest is for the transport. From now on it holds `bytes` for messages, and decoding them
  // will take about `decoded_bytes`.
  absl::Status HoldMessages(int64_t bytes, int64_t decoded_bytes = 0);
  void DropMessage(int64_t bytes) { message_bytes_ -= bytes; }
  // Holds room for a message of any size, until the next HoldMessages.
  absl::Status HoldUnsizedMessage(bool of_stream);
  // Waits until there is room for the call to go on as a stream with chunks of this size.
  absl::Status StartStream(int64_t chunk_bytes);
  // Shrinks the share to what was held for the call, or to nothing if no message may refer to that.
  void EndHandler(bool has_sent);

 private:
  using Stage = MemoryBudget::Stage;
  using Use = MemoryBudget::Use;

  struct Holding {
    int64_t bytes = 0;
    std::vector<HostPool::Buffer> buffers;
  };

  Holding& HoldingFor(Lifetime lifetime) { return lifetime == Lifetime::kPiece ? piece_ : call_; }
  absl::Status CheckFits(int64_t more_bytes) const;
  absl::Status Cover(int64_t more_bytes, int64_t spare_bytes);
  absl::Status Resize(int64_t bytes, Stage stage);
  absl::Status Await(const MemoryBudget::Request& request);
  template <class Wait>
  void Timed(Wait wait);

  const Admission& admission_;
  Task& task_;
  const Cancellation& cancellation_;
  const std::function<void(double)> on_wait_;
  MemoryBudget::Account account_;
  Stage stage_ = Stage::kNew;
  Use use_ = Use::kShortCall;
  double work_ = MemoryBudget::kUnknownWork;
  int64_t planned_bytes_ = 0;  // What it has reserved before being admitted.
  int64_t share_bytes_ = 0;    // What the call can hold without asking again.
  bool holds_unsized_ = false;
  int64_t message_bytes_ = 0;
  Holding piece_;
  Holding call_;
};

}  // namespace tdreduce::server
