#include "engine/cuda/executable.h"

#include <algorithm>
#include <chrono>

#include "engine/cuda/pipeline.h"
#include "engine/cuda/resident/resident.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {
namespace {

// Takes each stage through Resident and then Pipeline. Each leaves its streams idle, so the other
// finds its inputs complete.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Program& program, const Granularity& granularity, Context& context,
                 SlotPool& pool)
      : program_(program),
        context_(context),
        resident_(program, granularity, pool),
        pipeline_(program, granularity, pool) {}

  Workspace workspace() const override {
    return {resident_.host_bytes(), resident_.device_bytes() + pipeline_.device_bytes()};
  }

  absl::StatusOr<Timings> Run(std::byte* host_workspace, std::byte* output_block,
                              const Cancellation& cancellation) override {
    TDREDUCE_RETURN_IF_ERROR(context_.health());
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    const auto start = std::chrono::steady_clock::now();
    compute_seconds_ = 0;
    const absl::Status status = RunStages(host_workspace, output_block, cancellation);
    pipeline_.Vacate(status);  // First, since its kernels may be using the resident memory.
    resident_.Vacate(status);
    TDREDUCE_RETURN_IF_ERROR(status);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return Timings{.transfer_seconds = std::max(elapsed.count() - compute_seconds_, 0.0),
                   .compute_seconds = compute_seconds_};
  }

 private:
  absl::Status RunStages(std::byte* host_workspace, std::byte* output_block,
                         const Cancellation& cancellation) {
    TDREDUCE_RETURN_IF_ERROR(resident_.Acquire(host_workspace, output_block));
    TDREDUCE_RETURN_IF_ERROR(pipeline_.Acquire());
    for (const Stage& stage : program_.earlier) {
      TDREDUCE_RETURN_IF_ERROR(RunStage(stage, output_block, cancellation));
    }
    TDREDUCE_RETURN_IF_ERROR(RunStage(program_, output_block, cancellation));
    return resident_.DownloadOutputs(cancellation);
  }

  absl::Status RunStage(const Stage& stage, std::byte* output_block,
                        const Cancellation& cancellation) {
    TDREDUCE_ASSIGN_OR_RETURN(const double resident_seconds, resident_.Run(stage, cancellation));
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    TDREDUCE_ASSIGN_OR_RETURN(
        const double reduce_seconds,
        pipeline_.Run({stage, resident_.residence(), output_block}, cancellation));
    compute_seconds_ += resident_seconds + reduce_seconds;
    return absl::OkStatus();
  }

  const Program& program_;
  Context& context_;
  Resident resident_;
  Pipeline pipeline_;
  double compute_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Executable> MakeExecutable(const Program& program, const Granularity& granularity,
                                           Context& context, SlotPool& pool) {
  return std::make_unique<CudaExecutable>(program, granularity, context, pool);
}

}  // namespace tdreduce::gpu
