#include "engine/cuda/slot.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {
namespace {

// Enough for eight large requests at once.
constexpr size_t kMaxIdleSlots = 16;
constexpr int64_t kMaxIdleBytes = int64_t{2} << 30;
constexpr int64_t kMinBufferBytes = 4096;

// Four sizes per doubling.
int64_t SizeClass(int64_t bytes) {
  bytes = std::max(bytes, kMinBufferBytes);
  return RoundUp(bytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 4));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Slot>> Slot::Create(Context& context, const Footprint& capacity) {
  auto slot = std::make_unique<Slot>(context, capacity);
  const auto on_device = [&](std::byte*& data, int64_t bytes) {
    return context.Check(cudaMalloc(&data, bytes), "allocate device memory");
  };
  const auto mirrored = [&](Mirror& mirror, int64_t bytes) {
    TDREDUCE_RETURN_IF_ERROR(on_device(mirror.device, bytes));
    return context.Check(cudaMallocHost(&mirror.host, bytes), "allocate pinned memory");
  };
  TDREDUCE_RETURN_IF_ERROR(on_device(slot->states, capacity.states));
  TDREDUCE_RETURN_IF_ERROR(mirrored(slot->upload, capacity.upload));
  TDREDUCE_RETURN_IF_ERROR(mirrored(slot->download, capacity.download));
  TDREDUCE_RETURN_IF_ERROR(context.Check(
      cudaStreamCreateWithFlags(&slot->stream, cudaStreamNonBlocking), "create a stream"));
  for (cudaEvent_t* event : {&slot->kernels_begin, &slot->kernels_end}) {
    TDREDUCE_RETURN_IF_ERROR(context.Check(cudaEventCreate(event), "create an event"));
  }
  return slot;
}

// Nobody can act on a failure here, but a sticky one is noted.
Slot::~Slot() {
  for (cudaEvent_t event : {kernels_begin, kernels_end}) {
    if (event != nullptr) context.Check(cudaEventDestroy(event), "destroy an event").IgnoreError();
  }
  if (stream != nullptr) context.Check(cudaStreamDestroy(stream), "destroy a stream").IgnoreError();
  for (std::byte* data : {upload.device, states, download.device}) {
    if (data != nullptr) context.Check(cudaFree(data), "free device memory").IgnoreError();
  }
  for (std::byte* data : {upload.host, download.host}) {
    if (data != nullptr) context.Check(cudaFreeHost(data), "free pinned memory").IgnoreError();
  }
}

absl::Status Slot::Record(cudaEvent_t event) const {
  return context.Check(cudaEventRecord(event, stream), "record an event");
}

absl::Status Slot::Wait() const {
  return context.Check(cudaStreamSynchronize(stream), "run the copies and kernels");
}

absl::StatusOr<double> Slot::KernelSeconds() const {
  float milliseconds = 0;
  TDREDUCE_RETURN_IF_ERROR(context.Check(
      cudaEventElapsedTime(&milliseconds, kernels_begin, kernels_end), "time the kernels"));
  return milliseconds / 1e3;
}

Footprint SlotPool::CapacityFor(const Footprint& needed) {
  return {SizeClass(needed.upload), SizeClass(needed.states), SizeClass(needed.download)};
}

absl::StatusOr<std::unique_ptr<Slot>> SlotPool::Acquire(const Footprint& needed) {
  if (std::unique_ptr<Slot> idle = TakeSmallestFit(needed)) return idle;
  auto slot = Slot::Create(context_, CapacityFor(needed));
  if (!absl::IsResourceExhausted(slot.status()) || TakeAll().empty()) return slot;
  return Slot::Create(context_, CapacityFor(needed));
}

void SlotPool::Release(std::unique_ptr<Slot> slot) {
  if (slot->capacity.total() > kMaxIdleBytes) return;  // It would only evict all the others.
  std::vector<std::unique_ptr<Slot>> evicted;          // Freed after the lock is let go.
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(slot));
  int64_t bytes = 0;
  for (const auto& idle : idle_) bytes += idle->capacity.total();
  while (idle_.size() > kMaxIdleSlots || bytes > kMaxIdleBytes) {
    bytes -= idle_.front()->capacity.total();
    evicted.push_back(std::move(idle_.front()));
    idle_.erase(idle_.begin());
  }
}

std::unique_ptr<Slot> SlotPool::TakeSmallestFit(const Footprint& needed) {
  const std::lock_guard lock(mutex_);
  auto best = idle_.end();
  for (auto slot = idle_.begin(); slot != idle_.end(); ++slot) {
    if (!needed.FitsIn((*slot)->capacity)) continue;
    if (best == idle_.end() || (*slot)->capacity.total() < (*best)->capacity.total()) best = slot;
  }
  if (best == idle_.end()) return nullptr;
  std::unique_ptr<Slot> slot = std::move(*best);
  idle_.erase(best);
  return slot;
}

std::vector<std::unique_ptr<Slot>> SlotPool::TakeAll() {
  const std::lock_guard lock(mutex_);
  return std::exchange(idle_, {});
}

}  // namespace tdreduce::gpu
