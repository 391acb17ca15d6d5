#include "engine/core/partial.h"

#include <utility>

#include "engine/core/batch_runner.h"
#include "engine/core/execution.h"
#include "engine/partial/answers.h"
#include "engine/partial/fold.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// A fold's states exist as a backend's outputs, in the accumulator, and as they are exported.
constexpr int64_t kCopiesOfStates = 3;

// Lends an accumulator the context. Without elements it adds up what a real run would take.
class PartialHost final : public AccumulatorHost {
 public:
  PartialHost(bool with_elements, Inputs& inputs, Context& context)
      : with_elements_(with_elements), inputs_(inputs), context_(context) {}

  const Estimate& estimate() const { return estimate_; }

  bool with_elements() const override { return with_elements_; }
  const Cancellation& cancellation() const override { return context_.cancellation; }

  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override {
    estimate_.memory_bytes += bytes;
    return context_.host.Reserve(bytes, lifetime);
  }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override {
    return context_.host.Allocate(bytes, lifetime);
  }

  absl::StatusOr<const std::byte*> Run(const Program& program) override {
    const tdreduce::Reserve reserve = [this](int64_t bytes) {
      return Reserve(bytes, Lifetime::kPiece);
    };
    TDREDUCE_ASSIGN_OR_RETURN(
        Execution execution,
        Execution::Prepare(program, Execution::Outputs::kBlock, context_, reserve));
    if (!with_elements_) {
      estimate_.memory_bytes +=
          execution.memory_bytes() + kCopiesOfStates * PoolCost(program.output_block_bytes);
      estimate_.work += execution.work();
      if (context_.validate_only) TDREDUCE_RETURN_IF_ERROR(execution.ReportOnly());
      return nullptr;
    }
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const block,
                              Allocate(program.output_block_bytes, Lifetime::kPiece));
    TDREDUCE_RETURN_IF_ERROR(execution.Run(inputs_, block));
    return block;
  }

 private:
  const bool with_elements_;
  Inputs& inputs_;
  Context& context_;
  Estimate estimate_;
};

absl::StatusOr<Outcome> Export(const ReduceRequest& request, PartialHost& host) {
  const Segments* const segments = request.segments ? &*request.segments : nullptr;
  TDREDUCE_ASSIGN_OR_RETURN(
      const Accumulator accumulator,
      Accumulate(request.input, request.reductions, request.weighting, segments, host));
  Outcome outcome;
  TDREDUCE_ASSIGN_OR_RETURN(outcome.partial, ExportPartial(accumulator));
  for (const PartialState& state : outcome.partial->states) {
    for (const NamedTensor& named : state.tensors) outcome.output_bytes += named.tensor.bytes();
  }
  return outcome;
}

}  // namespace

absl::StatusOr<Outcome> ComputePartial(const ReduceRequest& request, Inputs& inputs,
                                       Context& context) {
  PartialHost dry(/*with_elements=*/false, inputs, context);
  absl::StatusOr<Outcome> outline = Export(request, dry);
  if (!outline.ok() && inputs.survey_decides_shape()) {
    TDREDUCE_RETURN_IF_ERROR(inputs.Survey());
    outline = Export(request, dry);
  }
  TDREDUCE_RETURN_IF_ERROR(outline.status());
  Estimate estimate = dry.estimate();
  estimate.memory_bytes += PoolCost(inputs.survey_bytes());
  TDREDUCE_RETURN_IF_ERROR(context.host.Admit(context.validate_only ? Estimate() : estimate));
  if (context.validate_only) return outline;
  TDREDUCE_RETURN_IF_ERROR(inputs.Survey());
  PartialHost host(/*with_elements=*/true, inputs, context);
  return Export(request, host);
}

}  // namespace tdreduce::core
