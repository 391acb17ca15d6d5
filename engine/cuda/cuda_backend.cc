#include "engine/cuda/cuda_backend.h"

#include <cuda_runtime.h>

#include <optional>
#include <utility>

#include "engine/cuda/context.h"
#include "engine/cuda/device_scope.h"
#include "engine/cuda/executable.h"
#include "engine/cuda/slot_pool.h"
#include "engine/device_memory.h"
#include "engine/support/status.h"

namespace tdreduce {
namespace {

class CudaBackend final : public Backend, public DeviceMemory {
 public:
  CudaBackend(const gpu::Granularity& granularity, int ordinal)
      : granularity_(granularity), context_(ordinal) {}

  ~CudaBackend() override {
    if (handshake_ == nullptr) return;
    const gpu::DeviceScope scope(context_);
    pool_.reset();
    context_.Check(cudaStreamSynchronize(handshake_), "wait for the inputs").IgnoreError();
    context_.Check(cudaStreamDestroy(handshake_), "destroy a stream").IgnoreError();
  }

  absl::Status Open() {
    int driver = 0;
    TDREDUCE_RETURN_IF_ERROR(context_.Check(cudaDriverGetVersion(&driver), "find the driver"));
    if (driver == 0) return absl::NotFoundError("no NVIDIA driver is installed");
    const gpu::DeviceScope scope(context_);
    TDREDUCE_RETURN_IF_ERROR(scope.status());
    TDREDUCE_RETURN_IF_ERROR(context_.Check(
        cudaGetDeviceProperties(&properties_, context_.ordinal()), "describe the GPU"));
    pool_.emplace(context_, granularity_.staging_bytes);
    return context_.Check(cudaStreamCreateWithFlags(&handshake_, cudaStreamNonBlocking),
                          "create a stream");
  }

  DeviceInfo Describe() const override {
    return {.device = Device::kCuda,
            .name = properties_.name,
            .health = context_.health(),
            .memory_bytes = static_cast<int64_t>(properties_.totalGlobalMem)};
  }

  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) override {
    return gpu::MakeExecutable(program, granularity_, context_, *pool_, handshake_);
  }

  Pinner* pinner() override { return &context_; }
  DeviceMemory* device_memory() override { return this; }

  uintptr_t handshake_stream() const override { return reinterpret_cast<uintptr_t>(handshake_); }

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes) override {
    const gpu::DeviceScope scope(context_);
    TDREDUCE_RETURN_IF_ERROR(scope.status());
    std::byte* data = nullptr;
    TDREDUCE_RETURN_IF_ERROR(context_.Check(cudaMalloc(&data, bytes), "allocate device memory"));
    return std::shared_ptr<std::byte>(data, [this](std::byte* block) {
      const gpu::DeviceScope own(context_);
      context_.Check(cudaFree(block), "free device memory").IgnoreError();
    });
  }

 private:
  const gpu::Granularity granularity_;
  cudaDeviceProp properties_ = {};
  gpu::Context context_;
  std::optional<gpu::SlotPool> pool_;
  cudaStream_t handshake_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const gpu::Granularity& granularity,
                                                         int ordinal) {
  auto backend = std::make_unique<CudaBackend>(granularity, ordinal);
  if (const absl::Status opened = backend->Open(); !opened.ok()) {
    return absl::FailedPreconditionError(opened.message());
  }
  return std::unique_ptr<Backend>(std::move(backend));
}

}  // namespace tdreduce
