#include "engine/cuda/executable.h"

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>
#include <vector>

#include "engine/cuda/device_scope.h"
#include "engine/cuda/pipeline.h"
#include "engine/cuda/steps/step_runner.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {
namespace {

// Takes each stage through StepRunner and then Pipeline. Each leaves its streams idle, so the other
// finds its inputs complete.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Program& program, const Granularity& granularity, Context& context,
                 SlotPool& pool, cudaStream_t handshake)
      : program_(program),
        context_(context),
        pool_(pool),
        handshake_(handshake),
        steps_(program, granularity),
        pipeline_(program, granularity),
        needs_(pipeline_.slots(), pipeline_.slot_size()) {
    if (steps_.needs_slot()) needs_.push_back(steps_.slot_size());
  }

  Workspace workspace() const override {
    Workspace workspace = {.host_bytes = steps_.host_bytes()};
    for (const Footprint& needed : needs_) {
      workspace.device_bytes += SlotPool::CapacityFor(needed).total();
    }
    return workspace;
  }

  absl::StatusOr<Timings> Run(std::byte* host_workspace, std::byte* output_block,
                              const Cancellation& cancellation) override {
    TDREDUCE_RETURN_IF_ERROR(context_.health());
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    const DeviceScope scope(context_);
    TDREDUCE_RETURN_IF_ERROR(scope.status());
    if (steps_.has_resident()) {
      TDREDUCE_RETURN_IF_ERROR(
          context_.Check(cudaStreamSynchronize(handshake_), "wait for the inputs"));
    }
    const auto start = std::chrono::steady_clock::now();
    TDREDUCE_ASSIGN_OR_RETURN(SlotPool::Lease lease, pool_.Acquire(needs_, cancellation));
    pipeline_.Begin(std::span(lease.slots).first(pipeline_.slots()));
    if (steps_.needs_slot()) steps_.Begin(*lease.slots.back(), host_workspace, output_block);
    const absl::Status status = RunStages(output_block, cancellation);
    pool_.Release(std::move(lease), status);
    TDREDUCE_RETURN_IF_ERROR(status);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return Timings{.transfer_seconds = std::max(elapsed.count() - compute_seconds_, 0.0),
                   .compute_seconds = compute_seconds_};
  }

 private:
  absl::Status RunStages(std::byte* output_block, const Cancellation& cancellation) {
    TDREDUCE_ASSIGN_OR_RETURN(compute_seconds_,
                              steps_.CopyViews(PackedViews::kGather, cancellation));
    for (const Stage& stage : program_.earlier) {
      TDREDUCE_RETURN_IF_ERROR(RunStage(stage, output_block, cancellation));
    }
    TDREDUCE_RETURN_IF_ERROR(RunStage(program_, output_block, cancellation));
    TDREDUCE_ASSIGN_OR_RETURN(const double scatter_seconds,
                              steps_.CopyViews(PackedViews::kScatter, cancellation));
    compute_seconds_ += scatter_seconds;
    return steps_.DownloadOutputs(cancellation);
  }

  absl::Status RunStage(const Stage& stage, std::byte* output_block,
                        const Cancellation& cancellation) {
    TDREDUCE_ASSIGN_OR_RETURN(const double step_seconds, steps_.Run(stage, cancellation));
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    TDREDUCE_ASSIGN_OR_RETURN(
        const double reduce_seconds,
        pipeline_.Run({stage, steps_.addresses(), output_block}, cancellation));
    compute_seconds_ += step_seconds + reduce_seconds;
    return absl::OkStatus();
  }

  const Program& program_;
  Context& context_;
  SlotPool& pool_;
  cudaStream_t handshake_;
  StepRunner steps_;
  Pipeline pipeline_;
  std::vector<Footprint> needs_;  // The pipeline's slots, then that of the other steps.
  double compute_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Executable> MakeExecutable(const Program& program, const Granularity& granularity,
                                           Context& context, SlotPool& pool,
                                           cudaStream_t handshake) {
  return std::make_unique<CudaExecutable>(program, granularity, context, pool, handshake);
}

}  // namespace tdreduce::gpu
