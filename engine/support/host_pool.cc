#include "engine/support/host_pool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <iterator>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce {
namespace {

// Below this malloc reuses memory well by itself.
constexpr int64_t kMinPooledBytes = 128 << 10;
constexpr int64_t kCacheLine = 64;

// Guards the lists of all pools. A fork holds it, so that the child finds them in order.
std::mutex pools_mutex;
[[maybe_unused]] const int kForkHoldsPools = pthread_atfork(
    [] { pools_mutex.lock(); }, [] { pools_mutex.unlock(); }, [] { pools_mutex.unlock(); });

// Eight sizes per doubling, so that similar requests share blocks and waste an eighth at most.
int64_t SizeClass(int64_t bytes) {
  return RoundUp(bytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8));
}

absl::Status Refused(int64_t bytes) {
  return TooLarge("the system refused ", bytes, " bytes of memory");
}

}  // namespace

HostPool::Buffer& HostPool::Buffer::operator=(Buffer&& other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(block_, other.block_);
  return *this;
}

HostPool::Buffer::~Buffer() {
  if (pool_ != nullptr) pool_->Recycle(block_);
}

HostPool::~HostPool() { Trim(); }

absl::StatusOr<HostPool::Buffer> HostPool::Allocate(int64_t bytes) {
  if (bytes < kMinPooledBytes) {
    void* data = std::aligned_alloc(kCacheLine, RoundUp(std::max<int64_t>(bytes, 1), kCacheLine));
    if (data == nullptr) return Refused(bytes);
    return Buffer(this, {static_cast<std::byte*>(data), bytes});
  }
  const int64_t capacity = SizeClass(bytes);
  {
    const std::lock_guard lock(pools_mutex);
    if (const auto found = idle_.find(capacity); found != idle_.end()) {
      idle_bytes_ -= capacity;
      return Buffer(this, idle_.extract(found).mapped());
    }
  }
  void* data = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return Refused(bytes);
  madvise(data, capacity, MADV_HUGEPAGE);  // Only a hint: fewer faults and TLB misses.
  const Block block{static_cast<std::byte*>(data), capacity};
  if (pinner_ != nullptr && capacity <= max_idle_bytes_) {
    const std::lock_guard lock(pools_mutex);
    pinnable_[block.data] = {capacity};
  }
  return Buffer(this, block);
}

void HostPool::Pin(const std::byte* data, int64_t bytes) {
  if (pinner_ == nullptr || bytes < kMinPooledBytes) return;
  std::unique_lock lock(pools_mutex);
  const auto after = pinnable_.upper_bound(data);
  if (after == pinnable_.begin()) return;
  auto& [begin, block] = *std::prev(after);
  if (!std::less<>()(data, begin + block.capacity) || block.state != Pinnable::kUntried) return;
  block.state = Pinnable::kTried;
  lock.unlock();  // The caller holds the block, so its entry stays.
  if (!pinner_->Pin(begin, block.capacity)) return;
  lock.lock();
  block.state = Pinnable::kPinned;
}

int64_t HostPool::idle_bytes() const {
  const std::lock_guard lock(pools_mutex);
  return idle_bytes_;
}

void HostPool::Trim() {
  std::multimap<int64_t, Block> freed;
  {
    const std::lock_guard lock(pools_mutex);
    freed.swap(idle_);
    idle_bytes_ = 0;
  }
  for (const auto& [capacity, block] : freed) Free(block);
}

void HostPool::Recycle(Block block) {
  if (block.capacity < kMinPooledBytes || block.capacity > max_idle_bytes_) return Free(block);
  std::vector<Block> evicted;
  {
    const std::lock_guard lock(pools_mutex);
    // The newest block is the likeliest to be wanted again, so idle ones make room for it, the
    // largest first.
    while (idle_bytes_ + block.capacity > max_idle_bytes_) {
      evicted.push_back(idle_.extract(std::prev(idle_.end())).mapped());
      idle_bytes_ -= evicted.back().capacity;
    }
    idle_.emplace(block.capacity, block);
    idle_bytes_ += block.capacity;
  }
  for (const Block& old : evicted) Free(old);
}

void HostPool::Free(Block block) {
  if (block.capacity < kMinPooledBytes) return std::free(block.data);
  std::unique_lock lock(pools_mutex);
  const auto entry = pinnable_.extract(block.data);
  lock.unlock();
  if (entry && entry.mapped().state == Pinnable::kPinned) pinner_->Unpin(block.data);
  munmap(block.data, block.capacity);
}

}  // namespace tdreduce
