#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "engine/cuda/slot.h"

// Moves many ranges of host memory to or from a buffer, on a slot's stream. Long pinned ranges
// travel directly. The rest go through the buffer's pinned staging, where neighbours share one
// copy. The caller sees to it that everything fits.
namespace tdreduce::gpu {

class Upload {
 public:
  Upload(Slot& slot, const StagedBuffer& buffer, int64_t direct_copy_bytes)
      : slot_(slot), buffer_(buffer), direct_copy_bytes_(direct_copy_bytes) {}

  // Starts a new array, and returns its aligned address on the device.
  const std::byte* Begin();
  // Extends the array with memory that stays valid until the stream is idle.
  void Append(const std::byte* data, int64_t bytes);

  // A whole array, copied at once. Null if it is empty.
  template <class Container>
  const typename Container::value_type* Put(const Container& values) {
    if (values.empty()) return nullptr;
    const std::byte* address = Begin();
    Stage(values.data(), values.size() * sizeof(values[0]));
    return reinterpret_cast<const typename Container::value_type*>(address);
  }

  absl::Status Enqueue();

 private:
  struct Copy {
    const std::byte* from = nullptr;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  void Stage(const void* data, int64_t bytes);

  Slot& slot_;
  const StagedBuffer buffer_;
  const int64_t direct_copy_bytes_;
  int64_t size_ = 0;
  std::vector<Copy> copies_;
  bool staging_ = false;  // Whether the last copy is from the staging.
};

class Download {
 public:
  Download(Slot& slot, const StagedBuffer& buffer, int64_t direct_copy_bytes)
      : slot_(slot), buffer_(buffer), direct_copy_bytes_(direct_copy_bytes) {}

  // Returns device memory whose contents will end up at `destination`.
  std::byte* Reserve(std::byte* destination, int64_t bytes);

  absl::Status Enqueue();
  // Once the stream is idle, delivers what went through the staging.
  void Deliver() const;

 private:
  struct Copy {
    std::byte* to = nullptr;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  Slot& slot_;
  const StagedBuffer buffer_;
  const int64_t direct_copy_bytes_;
  int64_t size_ = 0;
  std::vector<Copy> copies_;
  bool staging_ = false;  // Whether the last copy is to the staging.
  std::vector<Copy> deliveries_;
};

}  // namespace tdreduce::gpu
