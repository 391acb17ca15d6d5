#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend.h"
#include "engine/placement/rates.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"
#include "engine/support/host_pool.h"
#include "engine/support/reserve.h"
#include "tdreduce/device.h"

namespace tdreduce {

struct EngineOptions {
  // What a request that names no device gets. With kCuda a GPU's failure is an error, and is not
  // tried again on the CPU.
  Device device = Device::kAuto;
  // kAuto takes the device that is estimated to be faster. If this is set, size decides in its
  // place: smaller inputs stay on the CPU, and all others go to the GPU.
  std::optional<int64_t> cuda_min_bytes;
  int64_t max_idle_pool_bytes = int64_t{512} << 20;
  // The devices' speeds, for that estimate. If they are needed and not given, the constructor
  // measures them.
  std::optional<Rates> rates;
};

// Where all programs of a call run.
struct Placement {
  Device device = Device::kCpu;  // Never kAuto.
  bool may_fall_back = false;
};

// Where a program runs or ran, and what it cost.
struct Report {
  Device device = Device::kCpu;
  FallbackReason fallback_reason = FallbackReason::kNone;
  std::string fallback_detail;
  Workspace workspace;
  Timings timings;
};

// Why a GPU's failure is worth another try on the CPU, if it is.
FallbackReason ReasonFor(const absl::Status& status);

// A program, ready to run on the device chosen for it.
class PreparedProgram {
 public:
  const Report& report() const { return report_; }

 private:
  friend class Engine;

  const Program* program_ = nullptr;
  std::unique_ptr<Executable> executable_;
  bool may_fall_back_ = false;
  Report report_;
};

// Chooses between the backends and falls back from the GPU to the CPU. Thread-safe.
class Engine {
 public:
  // `gpu` may be null. Otherwise a few of its results are compared with the CPU's first, and if
  // they differ it takes no work: Describe() then says why.
  Engine(const EngineOptions& options, std::unique_ptr<Backend> cpu, std::unique_ptr<Backend> gpu);

  // The CPU, then the GPU if there is one.
  std::vector<DeviceInfo> Describe() const;

  // The speeds by which kAuto chooses. Empty if there is no GPU, or the options decide instead.
  const std::optional<Rates>& rates() const { return rates_; }

  // Host memory for inputs and outputs. A large block is pinned when the GPU first uses it.
  HostPool& pool() { return pool_; }
  // The CPU's threads, for the copying and merging around programs.
  ThreadPool& thread_pool() { return cpu_->thread_pool(); }
  // Only for an engine that has a GPU.
  DeviceMemory& device_memory() { return *gpu_->device_memory(); }

  // Chooses the device for a call's whole program, from its shapes and never from the load.
  // `call_bytes` is all that a stream has brought so far, for `cuda_min_bytes`. FAILED_PRECONDITION
  // if CUDA is demanded and there is no GPU.
  absl::StatusOr<Placement> Place(const Program& program, Device requested,
                                  int64_t call_bytes = 0) const;

  // The program must outlive the result. UNAVAILABLE if it must run on a GPU that is unhealthy.
  absl::StatusOr<PreparedProgram> Prepare(const Program& program, Placement placement);

  // Fills `output_block`, which has the program's `output_block_bytes`, and updates the report.
  // If it falls back, `reserve` is asked for the host workspace beyond what the report gave.
  absl::Status Run(PreparedProgram& prepared, std::byte* output_block,
                   const Cancellation& cancellation, const Reserve& reserve = {});

 private:
  absl::Status GpuHealth() const;
  std::optional<Rates> FindRates() const;
  bool PrefersGpu(const Program& program, int64_t call_bytes) const;
  void PinBlocks(const Program& program, const std::byte* output_block);
  absl::Status PrepareOn(Device device, PreparedProgram& prepared);
  absl::Status FallBack(FallbackReason reason, const absl::Status& cause,
                        PreparedProgram& prepared);
  absl::Status RunPrepared(PreparedProgram& prepared, std::byte* output_block,
                           const Cancellation& cancellation);

  const EngineOptions options_;
  const std::unique_ptr<Backend> cpu_;
  const std::unique_ptr<Backend> gpu_;
  const absl::Status self_test_;
  const std::optional<Rates> rates_;
  HostPool pool_;
};

}  // namespace tdreduce
