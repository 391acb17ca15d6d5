#include "engine/cuda/slot_pool.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {
namespace {

constexpr size_t kMaxIdleSlots = 16;
constexpr int64_t kMaxIdleDeviceBytes = int64_t{2} << 30;
constexpr int64_t kMinBufferBytes = 4096;
// How often a run that waits looks at its cancellation, which wakes nobody.
constexpr std::chrono::milliseconds kPollInterval{10};

// Rounds up to one of four sizes per doubling, which wastes at most a quarter more.
int64_t SizeClass(int64_t bytes) {
  bytes = std::max(bytes, kMinBufferBytes);
  return RoundUp(bytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 4));
}

}  // namespace

Footprint SlotPool::CapacityFor(const Footprint& needed) {
  return {SizeClass(needed.upload), SizeClass(needed.states), SizeClass(needed.download)};
}

absl::StatusOr<SlotPool::Lease> SlotPool::Acquire(std::span<const Footprint> needs,
                                                  const Cancellation& cancellation) {
  TDREDUCE_ASSIGN_OR_RETURN(Lease lease, TakeIdle(needs, cancellation));
  // A reused slot may be larger than the run needs, so giving it up can make room for exact ones.
  const bool reuses = std::ranges::any_of(lease.slots, [](auto& slot) { return slot != nullptr; });
  absl::Status status = CreateMissing(needs, lease.slots);
  if (absl::IsResourceExhausted(status) && (FreeIdle() || reuses)) {
    lease.slots = Slots(needs.size());
    status = CreateMissing(needs, lease.slots);
  }
  if (status.ok()) {
    for (const auto& slot : lease.slots) slot->Reset();
    return lease;
  }
  lease.slots.clear();
  Release(std::move(lease), status);
  return status;
}

void SlotPool::Release(Lease lease, const absl::Status& outcome) {
  bool reusable = outcome.ok() || absl::IsCancelled(outcome) || absl::IsDeadlineExceeded(outcome);
  if (!outcome.ok()) {
    // Copies and kernels may still be using the caller's memory, or another slot's.
    for (const auto& slot : lease.slots) reusable &= slot->Wait().ok();
  }
  // A slot that is too large would only evict all the others.
  std::erase_if(lease.slots, [&](const auto& slot) {
    return !reusable || slot->capacity.total() > kMaxIdleDeviceBytes;
  });
  std::unique_lock lock(mutex_);
  for (auto& slot : lease.slots) idle_.push_back(std::move(slot));
  leased_staging_bytes_ -= lease.staging_bytes;
  released_.notify_all();
  FreeSurplus(lock);
}

// Waits for the run's turn. Its slots are null where none of the idle ones fits.
absl::StatusOr<SlotPool::Lease> SlotPool::TakeIdle(std::span<const Footprint> needs,
                                                   const Cancellation& cancellation) {
  Lease lease;
  for (const Footprint& needed : needs) lease.staging_bytes += CapacityFor(needed).staging();
  if (lease.staging_bytes > max_staging_bytes_) {
    return TooLarge("the run needs ", lease.staging_bytes,
                    " bytes of pinned staging, and the limit is ", max_staging_bytes_);
  }
  std::unique_lock lock(mutex_);
  const auto turn = waiting_.insert(waiting_.end(), lease.staging_bytes);
  absl::Cleanup leave = [&] {
    waiting_.erase(turn);
    released_.notify_all();
  };
  const auto spare = [&] {
    return max_staging_bytes_ - leased_staging_bytes_ - freeing_staging_bytes_ -
           lease.staging_bytes;
  };
  while (turn != waiting_.begin() || spare() < 0) {
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    released_.wait_for(lock, kPollInterval);
  }
  for (const Footprint& needed : needs) {
    const int64_t counted = CapacityFor(needed).staging();
    const auto& slot = lease.slots.emplace_back(TakeSmallestFit(needed, counted + spare()));
    if (slot != nullptr) lease.staging_bytes += slot->capacity.staging() - counted;
  }
  leased_staging_bytes_ += lease.staging_bytes;
  std::move(leave).Invoke();
  FreeSurplus(lock);
  return lease;
}

absl::Status SlotPool::CreateMissing(std::span<const Footprint> needs, Slots& slots) {
  for (size_t i = 0; i < needs.size(); ++i) {
    if (slots[i] != nullptr) continue;
    TDREDUCE_ASSIGN_OR_RETURN(slots[i], Slot::Create(context_, CapacityFor(needs[i])));
  }
  return absl::OkStatus();
}

bool SlotPool::FreeIdle() {
  std::unique_lock lock(mutex_);
  const bool any = !idle_.empty() || freeing_staging_bytes_ > 0;
  FreeOldest(idle_.size(), lock);
  released_.wait(lock, [&] { return freeing_staging_bytes_ == 0; });
  return any;
}

std::unique_ptr<Slot> SlotPool::TakeSmallestFit(const Footprint& needed,
                                                int64_t max_staging_bytes) {
  auto best = idle_.end();
  for (auto slot = idle_.begin(); slot != idle_.end(); ++slot) {
    if (!needed.FitsIn((*slot)->capacity) || (*slot)->capacity.staging() > max_staging_bytes)
      continue;
    if (best == idle_.end() || (*slot)->capacity.total() < (*best)->capacity.total()) best = slot;
  }
  if (best == idle_.end()) return nullptr;
  std::unique_ptr<Slot> slot = std::move(*best);
  idle_.erase(best);
  return slot;
}

void SlotPool::FreeSurplus(std::unique_lock<std::mutex>& lock) {
  const int64_t room = max_staging_bytes_ - leased_staging_bytes_ - freeing_staging_bytes_;
  Footprint kept;
  size_t surplus = idle_.size();
  for (; surplus > 0 && idle_.size() - surplus < kMaxIdleSlots; --surplus) {
    kept = kept + idle_[surplus - 1]->capacity;
    if (kept.total() > kMaxIdleDeviceBytes || kept.staging() > room) break;
  }
  FreeOldest(surplus, lock);
}

void SlotPool::FreeOldest(size_t count, std::unique_lock<std::mutex>& lock) {
  if (count == 0) return;
  Slots slots;
  int64_t staging_bytes = 0;
  for (; slots.size() < count; idle_.pop_front()) {
    staging_bytes += slots.emplace_back(std::move(idle_.front()))->capacity.staging();
  }
  freeing_staging_bytes_ += staging_bytes;
  lock.unlock();
  slots.clear();
  lock.lock();
  freeing_staging_bytes_ -= staging_bytes;
  released_.notify_all();
}

}  // namespace tdreduce::gpu
