#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "engine/self_test.h"
#include "engine/support/status.h"

namespace tdreduce {
namespace {

// Why a GPU's failure is worth another try on the CPU, if it is.
FallbackReason ReasonFor(const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) return FallbackReason::kOutOfMemory;
  return absl::IsInternal(status) ? FallbackReason::kDeviceFault : FallbackReason::kNone;
}

}  // namespace

Engine::Engine(const EngineOptions& options, std::unique_ptr<Backend> cpu,
               std::unique_ptr<Backend> gpu)
    : options_(options),
      cpu_(std::move(cpu)),
      gpu_(std::move(gpu)),
      self_test_(gpu_ != nullptr ? SelfTest(*gpu_, *cpu_) : absl::OkStatus()),
      pool_(options.max_idle_pool_bytes,
            gpu_ != nullptr && self_test_.ok() ? gpu_->pinner() : nullptr) {}

absl::Status Engine::GpuHealth() const {
  return self_test_.ok() ? gpu_->Describe().health : Within("the self-test failed", self_test_);
}

std::vector<DeviceInfo> Engine::Describe() const {
  std::vector<DeviceInfo> devices = {cpu_->Describe()};
  if (gpu_ != nullptr) devices.emplace_back(gpu_->Describe()).health = GpuHealth();
  return devices;
}

absl::StatusOr<PreparedProgram> Engine::Prepare(const Program& program, Device requested,
                                                int64_t call_bytes) {
  const Device policy = requested == Device::kAuto ? options_.device : requested;
  if (policy == Device::kCuda && gpu_ == nullptr) {
    return absl::FailedPreconditionError("the call asks for CUDA, but this server uses no GPU");
  }
  PreparedProgram prepared;
  prepared.program_ = &program;
  prepared.may_fall_back_ = policy == Device::kAuto;
  const bool worth_the_copy =
      gpu_ != nullptr && std::max(program.input_bytes, call_bytes) >= options_.cuda_min_bytes;
  if (policy == Device::kCpu || (policy == Device::kAuto && !worth_the_copy)) {
    TDREDUCE_RETURN_IF_ERROR(PrepareOn(Device::kCpu, prepared));
  } else if (const absl::Status health = GpuHealth(); !health.ok()) {
    const absl::Status unavailable =
        absl::UnavailableError(absl::StrCat("the GPU is out of use: ", health.message()));
    TDREDUCE_RETURN_IF_ERROR(FallBack(FallbackReason::kDeviceUnhealthy, unavailable, prepared));
  } else if (const absl::Status status = PrepareOn(Device::kCuda, prepared); !status.ok()) {
    TDREDUCE_RETURN_IF_ERROR(FallBack(ReasonFor(status), status, prepared));
  }
  return prepared;
}

absl::Status Engine::Run(PreparedProgram& prepared, std::byte* output_block,
                         const Cancellation& cancellation, const Reserve& reserve) {
  absl::Status status = RunPrepared(prepared, output_block, cancellation);
  if (status.ok() || prepared.report_.device == Device::kCpu) return status;
  const int64_t reported_bytes = prepared.report_.workspace.host_bytes;
  TDREDUCE_RETURN_IF_ERROR(FallBack(ReasonFor(status), status, prepared));
  const int64_t more_bytes = prepared.report_.workspace.host_bytes - reported_bytes;
  if (reserve && more_bytes > 0) TDREDUCE_RETURN_IF_ERROR(reserve(more_bytes));
  return RunPrepared(prepared, output_block, cancellation);
}

absl::Status Engine::PrepareOn(Device device, PreparedProgram& prepared) {
  Backend& backend = device == Device::kCuda ? *gpu_ : *cpu_;
  TDREDUCE_ASSIGN_OR_RETURN(prepared.executable_, backend.Prepare(*prepared.program_));
  prepared.report_.device = device;
  prepared.report_.workspace = prepared.executable_->workspace();
  return absl::OkStatus();
}

absl::Status Engine::FallBack(FallbackReason reason, const absl::Status& cause,
                              PreparedProgram& prepared) {
  if (!prepared.may_fall_back_ || reason == FallbackReason::kNone) return cause;
  prepared.report_.fallback_reason = reason;
  prepared.report_.fallback_detail = std::string(cause.message());
  return PrepareOn(Device::kCpu, prepared);
}

absl::Status Engine::RunPrepared(PreparedProgram& prepared, std::byte* output_block,
                                 const Cancellation& cancellation) {
  TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
  TDREDUCE_ASSIGN_OR_RETURN(const HostPool::Buffer workspace,
                            pool_.Allocate(prepared.report_.workspace.host_bytes));
  TDREDUCE_ASSIGN_OR_RETURN(
      prepared.report_.timings,
      prepared.executable_->Run(workspace.data(), output_block, cancellation));
  return absl::OkStatus();
}

}  // namespace tdreduce
