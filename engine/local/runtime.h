#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "tdreduce/device.h"

// The engine in its caller's process, with no gRPC and no Protobuf.
namespace tdreduce::local {

struct Options {
  int threads = 0;  // 0 follows the CPU quota and the affinity mask.
  // For the workspace and the results of one call. 0 takes DefaultMemoryBytes().
  int64_t max_memory_bytes = 0;
  // A GPU is opened only for kCuda or for resident tensors, since that takes some of its memory and
  // does not survive a fork.
  Device device = Device::kAuto;
};

// What the calls of one local client share. Thread-safe. Calls and their answers keep it alive.
class Runtime {
 public:
  static constexpr int kMaxThreads = 1024;
  static constexpr int64_t kMinMemoryBytes = int64_t{32} << 20;

  // INVALID_ARGUMENT for an option out of range, FAILED_PRECONDITION if kCuda has no usable GPU.
  static absl::StatusOr<std::shared_ptr<Runtime>> Make(const Options& options = {});

  // A local client's capabilities are `engine().Describe()`, this memory limit, and the constants
  // of engine/tensor/limits.h.
  Engine& engine() { return engine_; }
  int64_t max_memory_bytes() const { return options_.max_memory_bytes; }

  // Fails if a call cannot have the device that it asks for.
  absl::Status CheckDevice(Device requested) const;
  // What a call gets that names no device.
  Device device() const { return options_.device; }

  // The engine for tensors on one of the visible GPUs, which the first use opens and tests. It
  // fails with FAILED_PRECONDITION if there is no CUDA or no such GPU, RESOURCE_EXHAUSTED if the
  // test lacks memory, and UNAVAILABLE if the GPU is unhealthy.
  absl::StatusOr<Engine*> OpenGpu(int ordinal);

 private:
  Runtime(const Options& options, std::unique_ptr<Backend> gpu);

  const Options options_;
  Engine engine_;
  std::mutex mutex_;
  std::map<int, std::unique_ptr<Engine>> gpus_;
};

}  // namespace tdreduce::local
