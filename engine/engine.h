#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"
#include "engine/support/host_pool.h"
#include "engine/support/reserve.h"
#include "tdreduce/device.h"

namespace tdreduce {

struct EngineOptions {
  // What a request that names no device gets. kCuda never falls back.
  Device device = Device::kAuto;
  // Under kAuto, smaller inputs stay on the CPU.
  int64_t cuda_min_bytes = int64_t{16} << 20;
  int64_t max_idle_pool_bytes = int64_t{512} << 20;
};

// Where a program runs or ran, and what it cost.
struct Report {
  Device device = Device::kCpu;
  FallbackReason fallback_reason = FallbackReason::kNone;
  std::string fallback_detail;
  Workspace workspace;
  Timings timings;
};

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

  // For inputs and outputs. Its large blocks are pinned when a GPU is in use.
  HostPool& pool() { return pool_; }
  // The CPU's threads, for the copying and merging around programs.
  ThreadPool& thread_pool() { return cpu_->thread_pool(); }

  // FAILED_PRECONDITION if CUDA is demanded and there is no GPU, UNAVAILABLE if it is unhealthy.
  // The program must outlive the result. If it is one piece of a call, `call_bytes` is all that the
  // call has brought so far, and decides in place of the program's own size.
  absl::StatusOr<PreparedProgram> Prepare(const Program& program, Device requested,
                                          int64_t call_bytes = 0);

  // Fills `output_block`, which has the program's `output_block_bytes`, and updates the report.
  // If it falls back, `reserve` is asked for the host workspace beyond what the report gave.
  absl::Status Run(PreparedProgram& prepared, std::byte* output_block,
                   const Cancellation& cancellation, const Reserve& reserve = {});

 private:
  absl::Status GpuHealth() const;
  absl::Status PrepareOn(Device device, PreparedProgram& prepared);
  absl::Status FallBack(FallbackReason reason, const absl::Status& cause,
                        PreparedProgram& prepared);
  absl::Status RunPrepared(PreparedProgram& prepared, std::byte* output_block,
                           const Cancellation& cancellation);

  const EngineOptions options_;
  const std::unique_ptr<Backend> cpu_;
  const std::unique_ptr<Backend> gpu_;
  const absl::Status self_test_;
  HostPool pool_;
};

}  // namespace tdreduce
