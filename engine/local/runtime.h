#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "tdreduce/device.h"

// The engine in its caller's process, with no gRPC and no Protobuf.
namespace tdreduce::local {

struct Options {
  int threads = 0;  // 0 follows the CPU quota and the affinity mask.
  // For the workspace and the results of one call. 0 takes DefaultMemoryBytes().
  int64_t max_memory_bytes = 0;
  // Only kCuda opens a GPU, which takes some of its memory and does not survive a fork.
  Device device = Device::kAuto;
};

// What the calls of one local client share. Thread-safe. Calls and their answers keep it alive.
class Runtime {
 public:
  static constexpr int kMaxThreads = 1024;
  static constexpr int64_t kMinMemoryBytes = int64_t{32} << 20;

  // INVALID_ARGUMENT for an option out of range, FAILED_PRECONDITION if kCuda has no usable GPU.
  static absl::StatusOr<std::shared_ptr<Runtime>> Make(const Options& options = {});

  // With engine/tensor/limits.h, `engine().Describe()` and the limit are the capabilities.
  Engine& engine() { return engine_; }
  int64_t max_memory_bytes() const { return options_.max_memory_bytes; }

  // Fails if a call cannot have the device that it asks for.
  absl::Status CheckDevice(Device requested) const;

 private:
  Runtime(const Options& options, std::unique_ptr<Backend> gpu);

  const Options options_;
  Engine engine_;
};

}  // namespace tdreduce::local
