#include "engine/local/runtime.h"

#include <algorithm>
#include <utility>

#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/support/memory_limit.h"
#include "engine/support/status.h"

namespace tdreduce::local {
namespace {

// Enough to reuse the tiles of one call in the next, and little for an idle process to keep.
constexpr int64_t kMaxIdlePoolBytes = 64 << 20;

EngineOptions EngineOptionsOf(const Options& options) {
  return {.device = options.device,
          .max_idle_pool_bytes = std::min(options.max_memory_bytes / 16, kMaxIdlePoolBytes)};
}

}  // namespace

Runtime::Runtime(const Options& options, std::unique_ptr<Backend> gpu)
    : options_(options),
      engine_(EngineOptionsOf(options), MakeCpuBackend(options.threads), std::move(gpu)) {}

absl::StatusOr<std::shared_ptr<Runtime>> Runtime::Make(const Options& options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return Invalid("threads is ", options.threads, "; expected 1 to ", kMaxThreads);
  }
  Options settled = options;
  if (options.max_memory_bytes == 0) {
    settled.max_memory_bytes = std::max(DefaultMemoryBytes(), kMinMemoryBytes);
  } else if (options.max_memory_bytes < kMinMemoryBytes) {
    return Invalid("the memory limit is ", options.max_memory_bytes, " bytes; expected at least ",
                   kMinMemoryBytes >> 20, " MiB");
  }
  std::unique_ptr<Backend> gpu;
  if (options.device == Device::kCuda) {
    TDREDUCE_ASSIGN_OR_RETURN(gpu, MakeCudaBackend());
  }
  std::shared_ptr<Runtime> runtime(new Runtime(settled, std::move(gpu)));
  const absl::Status health = runtime->engine().Describe().back().health;
  if (!health.ok()) return absl::FailedPreconditionError(health.message());
  return runtime;
}

absl::Status Runtime::CheckDevice(Device requested) const {
  if (requested != Device::kCuda || options_.device == Device::kCuda) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the call asks for CUDA, but this client uses no GPU: it was not made for the device cuda");
}

absl::StatusOr<Engine*> Runtime::OpenGpu(int ordinal) {
  const std::lock_guard lock(mutex_);
  Engine* engine = &engine_;
  if (options_.device != Device::kCuda || ordinal != 0) {
    std::unique_ptr<Engine>& own = gpus_[ordinal];
    if (own == nullptr) {
      TDREDUCE_ASSIGN_OR_RETURN(std::unique_ptr<Backend> gpu, MakeCudaBackend({}, ordinal));
      EngineOptions options = EngineOptionsOf(options_);
      options.device = Device::kCuda;
      own = std::make_unique<Engine>(options, MakeCpuBackend(1), std::move(gpu));
    }
    engine = own.get();
  }
  absl::Status health = engine->Describe().back().health;
  if (health.ok()) return engine;
  if (!absl::IsResourceExhausted(health)) return absl::UnavailableError(health.message());
  gpus_.erase(ordinal);  // No call has had it, and the next may find more memory.
  return health;
}

}  // namespace tdreduce::local
