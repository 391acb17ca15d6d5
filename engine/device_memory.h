#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace tdreduce {

// What calls on resident tensors need of their GPU, beside its programs. Thread-safe.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  // The cudaStream_t for DLPack's handshake, as an integer. A program with a resident input or
  // output starts only when that stream has done all that it was given, and has itself finished
  // when Run returns. So whoever owns such a tensor need only make this stream wait for its own.
  virtual uintptr_t handshake_stream() const = 0;

  // The block must not outlive this object.
  virtual absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes) = 0;
};

}  // namespace tdreduce
