#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/cuda/context.h"

namespace tdreduce::gpu {

// Bytes of device memory, by use.
struct Footprint {
  int64_t upload = 0;  // Elements and task tables.
  int64_t states = 0;
  int64_t download = 0;

  int64_t total() const { return upload + states + download; }
  // The pinned host memory that a slot of this capacity has besides.
  int64_t staging() const { return upload + download; }
  bool FitsIn(const Footprint& room) const {
    return upload <= room.upload && states <= room.states && download <= room.download;
  }
  Footprint operator+(const Footprint& other) const {
    return {upload + other.upload, states + other.states, download + other.download};
  }
};

inline Footprint Larger(const Footprint& a, const Footprint& b) {
  return {std::max(a.upload, b.upload), std::max(a.states, b.states),
          std::max(a.download, b.download)};
}

// Device memory with staging of the same size in pinned host memory.
struct StagedBuffer {
  std::byte* device = nullptr;
  std::byte* host = nullptr;
};

// Everything that one batch needs while it is in flight. Its stream must be idle when it is
// destroyed or returned to the pool.
struct Slot {
  static absl::StatusOr<std::unique_ptr<Slot>> Create(Context& context, const Footprint& capacity);

  Slot(Context& context, const Footprint& capacity) : context(context), capacity(capacity) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot();

  // Begins a lease: what the last one left in the buffers is of no use to it.
  void Reset() const;
  absl::Status Record(cudaEvent_t event) const;
  // Sleeps until the stream is idle.
  absl::Status Wait() const;
  // From `kernels_begin` to `kernels_end`, once the stream is idle.
  absl::StatusOr<double> KernelSeconds() const;

  Context& context;
  const Footprint capacity;
  cudaStream_t stream = nullptr;
  cudaEvent_t kernels_begin = nullptr;
  cudaEvent_t kernels_end = nullptr;
  cudaEvent_t idle = nullptr;
  StagedBuffer upload;
  std::byte* states = nullptr;
  StagedBuffer download;
};

}  // namespace tdreduce::gpu
