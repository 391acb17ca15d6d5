#include "engine/cuda/cuda_backend.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <utility>

#include "engine/cuda/context.h"
#include "engine/cuda/pipeline.h"
#include "engine/cuda/resident/resident.h"
#include "engine/cuda/slot.h"
#include "engine/support/status.h"

namespace tdreduce {
namespace {

// Runs one executable and then another, which write different outputs.
class Sequence final : public Executable {
 public:
  Sequence(std::unique_ptr<Executable> first, std::unique_ptr<Executable> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  // The first one's device memory may still lie in the pool while the second runs.
  Workspace workspace() const override {
    const Workspace a = first_->workspace();
    const Workspace b = second_->workspace();
    return {std::max(a.host_bytes, b.host_bytes), a.device_bytes + b.device_bytes};
  }

  absl::StatusOr<Timings> Run(std::byte* host_workspace, std::byte* output_block,
                              const Cancellation& cancellation) override {
    TDREDUCE_ASSIGN_OR_RETURN(const Timings a,
                              first_->Run(host_workspace, output_block, cancellation));
    TDREDUCE_ASSIGN_OR_RETURN(const Timings b,
                              second_->Run(host_workspace, output_block, cancellation));
    return Timings{a.transfer_seconds + b.transfer_seconds, a.compute_seconds + b.compute_seconds};
  }

 private:
  std::unique_ptr<Executable> first_;
  std::unique_ptr<Executable> second_;
};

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
    auto pipeline = gpu::MakePipeline(program, granularity_, context_, pool_);
    auto resident = gpu::MakeResident(program, granularity_, context_, pool_);
    if (resident == nullptr) return pipeline;
    return std::make_unique<Sequence>(std::move(resident), std::move(pipeline));
  }

  Pinner* pinner() override { return &context_; }

 private:
  const gpu::Granularity granularity_;
  cudaDeviceProp properties_ = {};
  gpu::Context context_;
  gpu::SlotPool pool_{context_};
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
