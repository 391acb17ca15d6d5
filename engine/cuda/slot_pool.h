#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/cuda/context.h"
#include "engine/cuda/slot.h"
#include "engine/support/cancellation.h"

namespace tdreduce::gpu {

// Keeps slots between requests: allocating device or pinned memory takes milliseconds, and freeing
// it stalls every stream. Thread-safe.
//
// The pinned staging of all slots, leased or idle, never passes `max_staging_bytes`. Runs wait in
// turn until theirs fits, and idle slots get what is left.
class SlotPool {
 public:
  using Slots = std::vector<std::unique_ptr<Slot>>;

  // All the slots of a run. They are taken at once, so that no run waits while it holds one.
  struct Lease {
    Slots slots;
    int64_t staging_bytes = 0;
  };

  SlotPool(Context& context, int64_t max_staging_bytes)
      : context_(context), max_staging_bytes_(max_staging_bytes) {}

  // What a new slot allocates for `needed`: rounded up, so that similar requests share slots.
  static Footprint CapacityFor(const Footprint& needed);

  // One slot for each need, in order. When memory is short it frees the idle slots and tries once
  // more. RESOURCE_EXHAUSTED if the needs alone pass the bound on staging.
  absl::StatusOr<Lease> Acquire(std::span<const Footprint> needs, const Cancellation& cancellation);
  // Waits for whatever a failed run left in flight. After a CUDA error the slots are freed.
  void Release(Lease lease, const absl::Status& outcome);

 private:
  absl::StatusOr<Lease> TakeIdle(std::span<const Footprint> needs,
                                 const Cancellation& cancellation);
  absl::Status CreateMissing(std::span<const Footprint> needs, Slots& slots);
  // Frees all idle slots, and waits for those that other threads are freeing. Returns whether there
  // were any of either.
  bool FreeIdle();
  // These three need the lock.
  std::unique_ptr<Slot> TakeSmallestFit(const Footprint& needed, int64_t max_staging_bytes);
  void FreeSurplus(std::unique_lock<std::mutex>& lock);
  // cudaFree can wait for the whole device, so this gives up the lock meanwhile.
  void FreeOldest(size_t count, std::unique_lock<std::mutex>& lock);

  Context& context_;
  const int64_t max_staging_bytes_;
  std::mutex mutex_;
  std::condition_variable released_;
  std::deque<std::unique_ptr<Slot>> idle_;  // Oldest first.
  int64_t leased_staging_bytes_ = 0;
  int64_t freeing_staging_bytes_ = 0;  // It counts against the bound until it is gone.
  std::list<int64_t> waiting_;         // The staging that each waiting run needs, oldest first.
};

}  // namespace tdreduce::gpu
