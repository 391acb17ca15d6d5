#include "server/admission/memory_budget.h"

#include "engine/support/status.h"
#include "server/admission/overload.h"

namespace tdreduce::server {
namespace {

constexpr int64_t kSmallCallBytes = 1 << 20;
// A Cancellation cannot wake a thread, so waiters look at theirs this often.
constexpr std::chrono::milliseconds kPollInterval(20);

}  // namespace

MemoryBudget::MemoryBudget(int64_t capacity_bytes, std::chrono::milliseconds max_wait)
    : capacity_bytes_(capacity_bytes),
      max_call_bytes_(capacity_bytes - capacity_bytes / 16),
      max_wait_(max_wait) {}

int64_t MemoryBudget::used_bytes() const {
  const std::lock_guard lock(mutex_);
  return used_bytes_;
}

int64_t MemoryBudget::waiting() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(waiting_);
}

bool MemoryBudget::MayGrow(const Account& account) const {
  const int64_t total = used_bytes_ + account.wanted_;
  if (account.bytes_ + account.wanted_ <= kSmallCallBytes) return total <= capacity_bytes_;
  return total <= max_call_bytes_ &&
         (waiting_.empty() || account.order_ <= waiting_.begin()->first);
}

// True for the youngest holder once nobody is left who could release anything.
bool MemoryBudget::MustYield(const Account& account) const {
  int64_t held_by_waiters = 0;
  const Account* youngest_holder = nullptr;
  for (const auto& [order, waiter] : waiting_) {
    if (MayGrow(*waiter)) return false;
    held_by_waiters += waiter->bytes_;
    if (waiter->bytes_ > 0) youngest_holder = waiter;
  }
  return held_by_waiters == used_bytes_ && youngest_holder == &account;
}

MemoryBudget::Account::Account(MemoryBudget& budget, bool fast_lane)
    : budget_(budget), fast_lane_(fast_lane) {
  const std::lock_guard lock(budget_.mutex_);
  order_ = budget_.next_order_++;
}

absl::Status MemoryBudget::Account::Grow(int64_t bytes, const Cancellation& cancellation) {
  if (bytes > budget_.max_call_bytes_ - bytes_) {
    return TooLarge("the call needs at least ", bytes_ + bytes, " bytes of memory; the limit is ",
                    budget_.max_call_bytes_);
  }
  std::unique_lock lock(budget_.mutex_);
  wanted_ = bytes;
  if (!budget_.MayGrow(*this)) {
    if (fast_lane_) return NeedsSlowLane();
    budget_.waiting_.emplace(order_, this);
    budget_.changed_.notify_all();
    const auto give_up = std::chrono::steady_clock::now() + budget_.max_wait_;
    absl::Status status;
    while (status.ok() && !budget_.MayGrow(*this)) {
      if (budget_.MustYield(*this) || std::chrono::steady_clock::now() >= give_up) {
        status = Overloaded(kMemoryBusy, "other calls hold the memory that this one needs");
      } else {
        budget_.changed_.wait_for(lock, kPollInterval);
        status = cancellation.Check();
      }
    }
    budget_.waiting_.erase(order_);
    budget_.changed_.notify_all();
    TDREDUCE_RETURN_IF_ERROR(status);
  }
  bytes_ += bytes;
  budget_.used_bytes_ += bytes;
  return absl::OkStatus();
}

void MemoryBudget::Account::Shrink(int64_t bytes) {
  const std::lock_guard lock(budget_.mutex_);
  bytes_ -= bytes;
  budget_.used_bytes_ -= bytes;
  budget_.changed_.notify_all();
}

}  // namespace tdreduce::server
