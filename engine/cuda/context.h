#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

#include "absl/status/status.h"
#include "engine/support/host_pool.h"

namespace tdreduce::gpu {

// What all requests know about the GPU: whether it still works, and which host memory it can reach.
// Thread-safe.
class Context final : public Pinner {
 public:
  explicit Context(int ordinal = 0) : ordinal_(ordinal) {}

  // Its number among the visible GPUs. Whoever calls CUDA for it does so within a DeviceScope.
  int ordinal() const { return ordinal_; }

  // Every CUDA return code comes through here. RESOURCE_EXHAUSTED for lack of memory, otherwise
  // INTERNAL. An error that only a new process can cure also ends the health for good.
  absl::Status Check(cudaError_t code, const char* action);

  absl::Status health() const;

  bool Pin(std::byte* data, int64_t bytes) override;
  void Unpin(std::byte* data) override;
  bool IsPinned(const std::byte* data, int64_t bytes) const;

 private:
  const int ordinal_;
  mutable std::mutex mutex_;
  absl::Status health_;
  std::map<uintptr_t, uintptr_t> pinned_;  // From the start of each range to its end.
};

}  // namespace tdreduce::gpu
