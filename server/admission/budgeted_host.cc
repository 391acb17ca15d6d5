#include "server/admission/budgeted_host.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/core/refusals.h"
#include "engine/support/status.h"
#include "server/admission/memory_plan.h"
#include "server/admission/overload.h"

namespace tdreduce::server {
namespace {

// A share has this and a fraction beyond what is needed, so that most steps need not ask.
constexpr int64_t kSpareBytes = 64 << 10;
// Looking at resident memory takes some microseconds, which is nothing beside touching this much.
constexpr int64_t kMinWatchedBytes = 1 << 20;
// Calls with large plans are admitted with two to three times the memory of the plan.
constexpr int64_t kLaterBytesPerPlannedByte = 2;
// Building a byte of a plan takes about as long as reducing an element. Copying is quicker.
constexpr double kWorkPerPlannedByte = 1;
constexpr double kWorkPerCopiedByte = 0.125;

}  // namespace

BudgetedHost::BudgetedHost(const Admission& admission, Task& task, const Cancellation& cancellation,
                           std::function<void(double)> on_wait)
    : admission_(admission),
      task_(task),
      cancellation_(cancellation),
      on_wait_(std::move(on_wait)),
      account_(admission.budget, [&task] { task.Wake(); }) {}

template <class Wait>
void BudgetedHost::Timed(Wait wait) {
  const Task::Clock::time_point start = Task::Clock::now();
  wait();
  on_wait_(std::chrono::duration<double>(Task::Clock::now() - start).count());
}

absl::Status BudgetedHost::Reserve(int64_t bytes, Lifetime lifetime) {
  if (stage_ != Stage::kAdmitted) planned_bytes_ += bytes;
  TDREDUCE_RETURN_IF_ERROR(Cover(bytes, 0));
  HoldingFor(lifetime).bytes += bytes;
  // Once a call is admitted its work is announced, but a stream plans anew for each chunk.
  const bool is_planning = stage_ != Stage::kAdmitted || use_ == Use::kStream;
  return is_planning ? BeforeRun(static_cast<double>(bytes) * kWorkPerPlannedByte)
                     : cancellation_.Check();
}

absl::StatusOr<std::byte*> BudgetedHost::Allocate(int64_t bytes, Lifetime lifetime) {
  TDREDUCE_RETURN_IF_ERROR(CheckFits(bytes));
  TDREDUCE_RETURN_IF_ERROR(Cover(BlockCost(bytes), 0));
  Holding& holding = HoldingFor(lifetime);
  holding.bytes += BlockCost(bytes);
  TDREDUCE_RETURN_IF_ERROR(BeforeRun(static_cast<double>(bytes) * kWorkPerCopiedByte));
  TDREDUCE_ASSIGN_OR_RETURN(HostPool::Buffer buffer, admission_.pool.Allocate(bytes));
  return holding.buffers.emplace_back(std::move(buffer)).data();
}

absl::Status BudgetedHost::Admit(const core::Estimate& estimate) {
  if (estimate.work > admission_.max_work) {
    return TooLarge("the call would touch about ", estimate.work, " elements; the limit is ",
                    admission_.max_work, " (the server's --max_work)");
  }
  TDREDUCE_RETURN_IF_ERROR(CheckFits(estimate.memory_bytes));
  if (use_ == Use::kShortCall && estimate.work > kFastLaneWork) use_ = Use::kLongCall;
  if (use_ != Use::kStream && stage_ != Stage::kAdmitted) work_ = estimate.work;
  const int64_t needed = held_bytes() + estimate.memory_bytes;
  if (stage_ != Stage::kAdmitted || needed > share_bytes_) {
    // Streams that grew later could hold what each other needs. But one that may well end early is
    // not given most of the server on the chance that it goes on.
    const bool is_modest = estimate.later_bytes <= admission_.max_call_bytes / 2;
    const int64_t share = needed + (is_modest ? estimate.later_bytes : 0);
    TDREDUCE_RETURN_IF_ERROR(Resize(share + share / 32 + kSpareBytes, Stage::kAdmitted));
  }
  Timed([&] { task_.ExpectWork(estimate.work); });
  return cancellation_.Check();
}

absl::Status BudgetedHost::BeforeRun(double work) {
  Timed([&] { task_.BeforeWork(work); });
  return cancellation_.Check();
}

void BudgetedHost::KeepPiece() {
  std::ranges::move(piece_.buffers, std::back_inserter(call_.buffers));
  call_.bytes += piece_.bytes;
  piece_ = {};
}

absl::Status BudgetedHost::HoldMessages(int64_t bytes, int64_t decoded_bytes) {
  message_bytes_ = bytes;
  if (std::exchange(holds_unsized_, false)) {
    const int64_t overhead = share_bytes_ > 0 ? kCallOverheadBytes : 0;
    account_.ShrinkTo(overhead + std::max(share_bytes_, held_bytes()));
  }
  return Cover(0, BlockCost(decoded_bytes));
}

absl::Status BudgetedHost::HoldUnsizedMessage(bool of_stream) {
  const Use use = of_stream ? Use::kUnsizedStream : Use::kUnsizedRequest;
  TDREDUCE_RETURN_IF_ERROR(Await({.use = use, .kept_bytes = account_.bytes()}));
  holds_unsized_ = true;
  return absl::OkStatus();
}

absl::Status BudgetedHost::StartStream(int64_t chunk_bytes) {
  use_ = Use::kStream;
  TDREDUCE_RETURN_IF_ERROR(CheckFits(chunk_bytes));
  return Resize(held_bytes() + chunk_bytes + kSpareBytes, Stage::kStarted);
}

// A message that is still arriving stays charged, since gRPC holds it until the call is over.
void BudgetedHost::EndHandler(bool has_sent) {
  piece_ = {};
  if (!has_sent) call_ = {};
  if (!holds_unsized_) account_.ShrinkTo(kCallOverheadBytes + held_bytes());
}

absl::Status BudgetedHost::CheckFits(int64_t more_bytes) const {
  return core::CheckMemory(held_bytes(), more_bytes, admission_.max_call_bytes);
}

absl::Status BudgetedHost::Cover(int64_t more_bytes, int64_t spare_bytes) {
  TDREDUCE_RETURN_IF_ERROR(CheckFits(more_bytes));
  const int64_t needed = held_bytes() + more_bytes;
  if (share_bytes_ > 0 && needed <= share_bytes_) return absl::OkStatus();
  return Resize(needed + std::max(spare_bytes, needed / 8) + kSpareBytes, stage_);
}

// While a new call waits, its overhead is that of a place in the queue.
absl::Status BudgetedHost::Resize(int64_t bytes, Stage stage) {
  bytes = std::min(bytes, admission_.max_call_bytes);
  const int64_t overhead = stage_ == Stage::kNew ? 0 : kCallOverheadBytes;
  const int64_t later = stage == Stage::kAdmitted ? 0 : kLaterBytesPerPlannedByte * planned_bytes_;
  TDREDUCE_RETURN_IF_ERROR(Await({.use = use_,
                                  .bytes = kCallOverheadBytes + bytes,
                                  .kept_bytes = overhead + held_bytes(),
                                  .stage = stage,
                                  .later_bytes = later,
                                  .work = work_}));
  if (bytes - share_bytes_ >= kMinWatchedBytes) admission_.resident.MakeRoom(bytes - share_bytes_);
  share_bytes_ = bytes;
  stage_ = std::max(stage_, stage);
  return absl::OkStatus();
}

absl::Status BudgetedHost::Await(const MemoryBudget::Request& request) {
  std::optional<absl::Status> decision = account_.Ask(request);
  if (decision) return *decision;
  Timed([&] {
    task_.Await([&] { return (decision = account_.decision()) || !cancellation_.Check().ok(); },
                admission_.queue_timeout);
  });
  account_.Withdraw();
  TDREDUCE_RETURN_IF_ERROR(cancellation_.Check());
  if (decision) return *decision;
  return Overloaded(
      stage_ == Stage::kAdmitted ? kMemoryBusy : kQueueTimeout,
      absl::StrCat("no memory came free in ",
                   std::chrono::duration<double>(admission_.queue_timeout).count(), " s"));
}

}  // namespace tdreduce::server
