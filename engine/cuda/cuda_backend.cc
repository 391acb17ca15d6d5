#include "engine/cuda/cuda_backend.h"

#include <cuda_runtime.h>

#include <utility>

#include "engine/cuda/context.h"
#include "engine/cuda/executable.h"
#include "engine/cuda/slot_pool.h"
#include "engine/support/status.h"

namespace tdreduce {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const gpu::Granularity& granularity) : granularity_(granularity) {}

  // Device 0 is every thread's default, so later calls need not choose it again.
  absl::Status Open() {
    int driver = 0;
    TDREDUCE_RETURN_IF_ERROR(context_.Check(cudaDriverGetVersion(&driver), "find the driver"));
    if (driver == 0) return absl::NotFoundError("no NVIDIA driver is installed");
    TDREDUCE_RETURN_IF_ERROR(context_.Check(cudaSetDevice(0), "open a GPU"));
    return context_.Check(cudaGetDeviceProperties(&properties_, 0), "describe the GPU");
  }

  DeviceInfo Describe() const override {
    return {.device = Device::kCuda,
            .name = properties_.name,
            .health = context_.health(),
            .memory_bytes = static_cast<int64_t>(properties_.totalGlobalMem)};
  }

  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) override {
    return gpu::MakeExecutable(program, granularity_, context_, pool_);
  }

  Pinner* pinner() override { return &context_; }

 private:
  const gpu::Granularity granularity_;
  cudaDeviceProp properties_ = {};
  gpu::Context context_;
  gpu::SlotPool pool_{context_, granularity_.staging_bytes};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const gpu::Granularity& granularity) {
  auto backend = std::make_unique<CudaBackend>(granularity);
  if (const absl::Status opened = backend->Open(); !opened.ok()) {
    return absl::FailedPreconditionError(opened.message());
  }
  return std::unique_ptr<Backend>(std::move(backend));
}

}  // namespace tdreduce
