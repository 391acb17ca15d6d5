#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"
#include "engine/support/host_pool.h"
#include "engine/support/thread_pool.h"
#include "tdreduce/device.h"

namespace tdreduce {

class DeviceMemory;

struct DeviceInfo {
  Device device = Device::kCpu;
  std::string name;
  absl::Status health;       // Why the device takes no work, if it does not.
  int threads = 0;           // CPU only.
  int64_t memory_bytes = 0;  // GPU only.
};

// The scratch memory that a run needs.
struct Workspace {
  int64_t host_bytes = 0;    // The caller of Run provides it.
  int64_t device_bytes = 0;  // The backend takes it from its own pool.
};

struct Timings {
  double transfer_seconds = 0;
  double compute_seconds = 0;
};

// A program, scheduled for one backend.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual Workspace workspace() const = 0;

  // Fills the output block. Both blocks are 64-byte aligned host memory with any contents. Besides
  // the cancellation's codes, it fails with RESOURCE_EXHAUSTED if the device is out of memory and
  // INTERNAL if it faults. Nothing touches the blocks or the inputs after it returns.
  virtual absl::StatusOr<Timings> Run(std::byte* host_workspace, std::byte* output_block,
                                      const Cancellation& cancellation) = 0;
};

// Runs programs on one device. Thread-safe: any number of executables may run at once.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceInfo Describe() const = 0;

  // Reads no elements, and costs little however large the shapes are. The program and the backend
  // must outlive the executable.
  virtual absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) = 0;

  // Null if the device gains nothing from pinned memory.
  virtual Pinner* pinner() { return nullptr; }
  // Null if no tensor can be resident on the device.
  virtual DeviceMemory* device_memory() { return nullptr; }
  // The host threads that it computes on.
  virtual ThreadPool& thread_pool() { return ThreadPool::Serial(); }
};

}  // namespace tdreduce
