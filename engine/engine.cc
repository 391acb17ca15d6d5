#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "engine/placement/calibration.h"
#include "engine/self_test.h"
#include "engine/stats/wide/wide_statistic.h"
#include "engine/support/status.h"

namespace tdreduce {

FallbackReason ReasonFor(const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) return FallbackReason::kOutOfMemory;
  return absl::IsInternal(status) ? FallbackReason::kDeviceFault : FallbackReason::kNone;
}

namespace {

// Whether every step has a GPU kernel. A few wide statistics have none.
bool HasGpuKernels(const Program& program) {
  const auto has_kernel = [](const WideStep& step) { return step.statistic->traits().runs_on_gpu; };
  const auto has_kernels = [&](const Stage& stage) {
    return std::ranges::all_of(stage.wide_steps, has_kernel);
  };
  return has_kernels(program) && std::ranges::all_of(program.earlier, has_kernels) &&
         std::ranges::all_of(program.wide_reductions, has_kernel, &WideReduction::step);
}

}  // namespace

Engine::Engine(const EngineOptions& options, std::unique_ptr<Backend> cpu,
               std::unique_ptr<Backend> gpu)
    : options_(options),
      cpu_(std::move(cpu)),
      gpu_(std::move(gpu)),
      self_test_(gpu_ != nullptr ? SelfTest(*gpu_, *cpu_) : absl::OkStatus()),
      rates_(FindRates()),
      pool_(options.max_idle_pool_bytes,
            gpu_ != nullptr && self_test_.ok() ? gpu_->pinner() : nullptr) {}

// A GPU that cannot be measured gets the default rates, so that heavy calls still try it, and their
// reports say why they fell back.
std::optional<Rates> Engine::FindRates() const {
  if (gpu_ == nullptr || options_.device != Device::kAuto || options_.cuda_min_bytes) return {};
  if (options_.rates) return options_.rates;
  return self_test_.ok() ? MeasureRates(*cpu_, *gpu_).value_or(Rates()) : Rates();
}

absl::Status Engine::GpuHealth() const {
  return self_test_.ok() ? gpu_->Describe().health : Within("the self-test failed", self_test_);
}

std::vector<DeviceInfo> Engine::Describe() const {
  std::vector<DeviceInfo> devices = {cpu_->Describe()};
  if (gpu_ != nullptr) devices.emplace_back(gpu_->Describe()).health = GpuHealth();
  return devices;
}

absl::StatusOr<Placement> Engine::Place(const Program& program, Device requested,
                                        int64_t call_bytes) const {
  const Device policy = requested == Device::kAuto ? options_.device : requested;
  if (policy == Device::kCuda && gpu_ == nullptr) {
    return absl::FailedPreconditionError("the call asks for CUDA, but this server uses no GPU");
  }
  if (policy == Device::kCpu || gpu_ == nullptr || !HasGpuKernels(program)) return Placement{};
  if (policy == Device::kCuda) return Placement{Device::kCuda};
  if (!PrefersGpu(program, call_bytes)) return Placement{};
  return Placement{Device::kCuda, /*may_fall_back=*/true};
}

bool Engine::PrefersGpu(const Program& program, int64_t call_bytes) const {
  if (!rates_) return std::max(program.input_bytes, call_bytes) >= options_.cuda_min_bytes;
  const Demand demand = DemandOf(program);
  return GpuSeconds(demand, *rates_) < CpuSeconds(demand, *rates_, cpu_->Describe().threads);
}

absl::StatusOr<PreparedProgram> Engine::Prepare(const Program& program, Placement placement) {
  PreparedProgram prepared;
  prepared.program_ = &program;
  prepared.may_fall_back_ = placement.may_fall_back;
  if (placement.device == Device::kCpu || !HasGpuKernels(program)) {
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

void Engine::PinBlocks(const Program& program, const std::byte* output_block) {
  const auto pin_inputs = [&](const Stage& stage) {
    for (const InputBuffer& input : stage.inputs) pool_.Pin(input.data, input.bytes());
  };
  std::ranges::for_each(program.earlier, pin_inputs);
  pin_inputs(program);
  pool_.Pin(output_block, program.output_block_bytes);
}

absl::Status Engine::RunPrepared(PreparedProgram& prepared, std::byte* output_block,
                                 const Cancellation& cancellation) {
  TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
  if (prepared.report_.device == Device::kCuda) PinBlocks(*prepared.program_, output_block);
  TDREDUCE_ASSIGN_OR_RETURN(const HostPool::Buffer workspace,
                            pool_.Allocate(prepared.report_.workspace.host_bytes));
  TDREDUCE_ASSIGN_OR_RETURN(
      prepared.report_.timings,
      prepared.executable_->Run(workspace.data(), output_block, cancellation));
  return absl::OkStatus();
}

}  // namespace tdreduce
