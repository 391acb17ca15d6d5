#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "absl/status/statusor.h"

namespace tdreduce {

// Page-locks host memory so that a GPU can copy from it directly.
class Pinner {
 public:
  virtual ~Pinner() = default;
  // Returns whether it worked. Memory that is not pinned is still usable, only slower.
  virtual bool Pin(std::byte* data, int64_t bytes) = 0;
  virtual void Unpin(std::byte* data) = 0;
};

// Hands out 64-byte aligned blocks and keeps large ones for reuse, because faulting in fresh pages
// costs more than reducing them. Thread-safe and fork-safe. It must outlive its buffers.
class HostPool {
  struct Block {
    std::byte* data = nullptr;
    int64_t capacity = 0;
  };

 public:
  // Owns a block until it is destroyed. The contents start out unspecified.
  class Buffer {
   public:
    Buffer() = default;
    Buffer(Buffer&& other) noexcept { *this = std::move(other); }
    Buffer& operator=(Buffer&& other) noexcept;
    ~Buffer();

    std::byte* data() const { return block_.data; }

   private:
    friend class HostPool;
    Buffer(HostPool* pool, Block block) : pool_(pool), block_(block) {}

    HostPool* pool_ = nullptr;
    Block block_;
  };

  // `pinner` may be null; otherwise it must outlive the pool.
  explicit HostPool(int64_t max_idle_bytes, Pinner* pinner = nullptr)
      : max_idle_bytes_(max_idle_bytes), pinner_(pinner) {}
  ~HostPool();

  // RESOURCE_EXHAUSTED if the system refuses the memory.
  absl::StatusOr<Buffer> Allocate(int64_t bytes);

  // Pins the block that holds this range, for as long as the pool has it. Pinning costs about as
  // much as a copy, so it does nothing for a short range, for a block too large to be used again,
  // or for memory that is not the pool's.
  void Pin(const std::byte* data, int64_t bytes);

  int64_t idle_bytes() const;
  // Frees the blocks that are kept for reuse.
  void Trim();

 private:
  struct Pinnable {
    enum State : uint8_t { kUntried, kTried, kPinned };

    int64_t capacity = 0;
    State state = kUntried;
  };

  void Recycle(Block block);
  void Free(Block block);

  const int64_t max_idle_bytes_;
  Pinner* const pinner_;
  std::multimap<int64_t, Block> idle_;  // By capacity.
  int64_t idle_bytes_ = 0;
  // Blocks that Pin may pin, in use or idle, by address.
  std::map<std::byte*, Pinnable, std::less<>> pinnable_;
};

}  // namespace tdreduce
