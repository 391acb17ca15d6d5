#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>

#include "absl/status/status.h"
#include "engine/support/cancellation.h"

namespace tdreduce::server {

// Shares a number of bytes between the calls that are being worked on. A call learns its needs step
// by step, so it may wait for more while it holds some. The oldest is served first, and if all
// holders end up waiting for each other, the youngest is refused. A sixteenth of the capacity is
// kept for small calls, which do not queue behind large ones. Thread-safe.
class MemoryBudget {
 public:
  // What one call holds. For one thread at a time.
  class Account {
   public:
    // That of a fast-lane call never waits: Grow fails with NeedsSlowLane() instead.
    explicit Account(MemoryBudget& budget, bool fast_lane = false);
    Account(const Account&) = delete;
    Account& operator=(const Account&) = delete;
    ~Account() { Shrink(bytes_); }

    // May block. Fails with RESOURCE_EXHAUSTED, marked as overload unless the call could never fit,
    // or with the cancellation's status.
    absl::Status Grow(int64_t bytes, const Cancellation& cancellation);
    void Shrink(int64_t bytes);

   private:
    friend class MemoryBudget;

    MemoryBudget& budget_;
    const bool fast_lane_;
    uint64_t order_ = 0;
    int64_t bytes_ = 0;
    int64_t wanted_ = 0;  // While it waits.
  };

  explicit MemoryBudget(int64_t capacity_bytes,
                        std::chrono::milliseconds max_wait = std::chrono::seconds(30));

  int64_t max_call_bytes() const { return max_call_bytes_; }
  int64_t used_bytes() const;
  int64_t waiting() const;

 private:
  bool MayGrow(const Account& account) const;
  bool MustYield(const Account& account) const;

  const int64_t capacity_bytes_;
  const int64_t max_call_bytes_;
  const std::chrono::milliseconds max_wait_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, const Account*> waiting_;  // By order.
  uint64_t next_order_ = 0;
  int64_t used_bytes_ = 0;
};

}  // namespace tdreduce::server
