#include "engine/core/call.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "engine/core/batch_runner.h"
#include "engine/core/execution.h"
#include "engine/core/groups/numbering.h"
#include "engine/core/inputs.h"
#include "engine/core/open_ranges.h"
#include "engine/core/partial.h"
#include "engine/graph/evaluate.h"
#include "engine/plan/plan.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

absl::StatusOr<Plan> PlanOf(const ReduceRequest& request, const Reserve& reserve) {
  return request.segments
             ? PlanSegmentReduce(request.input, *request.segments, request.reductions,
                                 request.weighting, reserve)
             : PlanReduce(request.input, request.reductions, request.weighting, reserve);
}

absl::StatusOr<Plan> PlanOf(const ScatterRequest& request, const Reserve& reserve) {
  return PlanScatterReduce(request.input, request.src, request.scatter, reserve);
}

absl::StatusOr<Plan> PlanOf(const Graph& graph, const Reserve& reserve) {
  return PlanEvaluate(graph, reserve);
}

// One request, from its shapes to its results.
class Call {
 public:
  Call(const Request& request, Inputs& inputs, Sink* sink, Context& context)
      : request_(request), inputs_(inputs), sink_(sink), context_(context) {}

  // It is planned from shapes and admitted. If that shows weights or indices that are not in
  // memory, they are surveyed, and it is planned again with what they hold.
  absl::StatusOr<Outcome> Run(bool has_source) {
    absl::Status planned = Prepare(has_source);
    while (!planned.ok() && inputs_.survey_decides_shape()) {
      TDREDUCE_RETURN_IF_ERROR(inputs_.Survey());
      planned = Prepare(has_source);
    }
    TDREDUCE_RETURN_IF_ERROR(planned);
    TDREDUCE_RETURN_IF_ERROR(context_.host.Admit(Estimated()));
    if (context_.validate_only) return Validate();
    while (inputs_.needs_survey()) {
      TDREDUCE_RETURN_IF_ERROR(inputs_.Survey());
      TDREDUCE_RETURN_IF_ERROR(Prepare(has_source));
    }
    if (range_execution_) TDREDUCE_RETURN_IF_ERROR(FindRanges());
    TDREDUCE_RETURN_IF_ERROR(sink_ != nullptr ? RunIntoSink() : RunIntoMemory());
    return Conclude();
  }

 private:
  absl::Status Prepare(bool has_source) {
    execution_.reset();
    range_execution_.reset();
    plan_.reset();
    // A new plan takes the place of the last, so only what it needs beyond that is reserved.
    int64_t bytes = 0;
    const Reserve reserve = [&](int64_t more) -> absl::Status {
      TDREDUCE_RETURN_IF_ERROR(context_.cancellation.Check());
      bytes += more;
      if (bytes > context_.max_memory_bytes) {
        return TooLarge("planning this many reductions and entries needs ", bytes,
                        " bytes of memory; the limit is ", context_.max_memory_bytes);
      }
      if (bytes <= plan_bytes_) return absl::OkStatus();
      return context_.host.Reserve(bytes - std::exchange(plan_bytes_, bytes), Lifetime::kPiece);
    };
    TDREDUCE_ASSIGN_OR_RETURN(
        plan_, std::visit([&](const auto& kind) { return PlanOf(kind, reserve); }, request_));
    TDREDUCE_RETURN_IF_ERROR(Place(plan_->program, context_));
    // A request that is only validated and has no source is not cut, and so not refused for its
    // size: the caller may mean to send it in pieces.
    if (context_.validate_only && !has_source) return absl::OkStatus();
    if (!plan_->open_ranges.empty()) {
      TDREDUCE_ASSIGN_OR_RETURN(range_survey_, PlanRangeSurvey(*plan_, reserve));
      TDREDUCE_ASSIGN_OR_RETURN(
          range_execution_,
          Execution::Prepare(range_survey_, Execution::Outputs::kBlock, context_, reserve));
    }
    return PrepareExecution(reserve);
  }

  absl::Status PrepareExecution(const Reserve& reserve) {
    using enum Execution::Outputs;
    const auto outputs = sink_ == nullptr ? kBlock : context_.gpu != nullptr ? kResident : kWriter;
    TDREDUCE_ASSIGN_OR_RETURN(execution_,
                              Execution::Prepare(plan_->program, outputs, context_, reserve));
    return absl::OkStatus();
  }

  // With its edges the program is as large as before, so its memory is already reserved.
  absl::Status FindRanges() {
    TDREDUCE_ASSIGN_OR_RETURN(
        std::byte* const block,
        context_.host.Allocate(range_survey_.output_block_bytes, Lifetime::kPiece));
    TDREDUCE_RETURN_IF_ERROR(range_execution_->Run(inputs_, block));
    range_execution_.reset();
    execution_.reset();
    TDREDUCE_RETURN_IF_ERROR(CloseRanges(range_survey_, block, *plan_));
    return PrepareExecution({});
  }

  Estimate Estimated() const {
    if (context_.validate_only) return {plan_->results};
    const int64_t block_bytes = sink_ == nullptr ? plan_->program.output_block_bytes : 0;
    Estimate estimate{plan_->results,
                      execution_->memory_bytes() + PoolCost(inputs_.survey_bytes() + block_bytes),
                      execution_->work()};
    if (range_execution_) {
      estimate.memory_bytes +=
          range_execution_->memory_bytes() + PoolCost(range_survey_.output_block_bytes);
      estimate.work += range_execution_->work();
    }
    return estimate;
  }

  absl::StatusOr<Outcome> Validate() {
    if (execution_) {
      TDREDUCE_RETURN_IF_ERROR(execution_->ReportOnly());
    } else {
      TDREDUCE_ASSIGN_OR_RETURN(const PreparedProgram whole,
                                PrepareProgram(plan_->program, context_));
      context_.report = whole.report();
    }
    if (sink_ != nullptr) TDREDUCE_RETURN_IF_ERROR(sink_->Begin(plan_->results));
    return Conclude();
  }

  absl::Status RunIntoMemory() {
    TDREDUCE_ASSIGN_OR_RETURN(
        std::byte* const block,
        context_.host.Allocate(plan_->program.output_block_bytes, Lifetime::kCall));
    TDREDUCE_RETURN_IF_ERROR(execution_->Run(inputs_, block));
    plan_->BindResults(block);
    return plan_->Verify(block);
  }

  absl::Status RunIntoSink() {
    std::vector<const Tensor*> leaves;
    for (const Result& result : plan_->results) {
      ForEachLeaf(result.value, [&](const Tensor& leaf) { leaves.push_back(&leaf); });
    }
    std::vector<DeviceView> resident;
    if (context_.gpu == nullptr) {
      TDREDUCE_RETURN_IF_ERROR(sink_->Begin(plan_->results));
    } else {
      std::vector<std::byte*> addresses(leaves.size());
      TDREDUCE_RETURN_IF_ERROR(sink_->BeginOnGpu(plan_->results, addresses));
      resident.resize(plan_->program.outputs.size());
      for (size_t i = 0; i < addresses.size(); ++i) resident[i].data = addresses[i];
    }
    const auto write = [&](int32_t output, const Window& window, const std::byte* elements) {
      if (output >= std::ssize(leaves)) {
        return plan_->deferred_checks[output - leaves.size()].Verify(elements, window.elements());
      }
      return WriteWindow(*sink_, output, *leaves[output], window, elements);
    };
    return execution_->Run(inputs_, write, resident);
  }

  Outcome Conclude() {
    Outcome outcome{std::move(plan_->results)};
    for (const Result& result : outcome.results) {
      ForEachLeaf(result.value, [&](const Tensor& leaf) { outcome.output_bytes += leaf.bytes(); });
    }
    return outcome;
  }

  const Request& request_;
  Inputs& inputs_;
  Sink* const sink_;
  Context& context_;
  int64_t plan_bytes_ = 0;
  std::optional<Plan> plan_;
  std::optional<Execution> execution_;
  Program range_survey_;  // These two are for a plan with open ranges.
  std::optional<Execution> range_execution_;
};

}  // namespace

absl::StatusOr<Outcome> Compute(Request request, Source* source, Sink* sink, Context& context) {
  if (Numbering::IsNeededBy(request)) {
    Numbering numbering(source, sink, context);
    TDREDUCE_RETURN_IF_ERROR(numbering.Apply(request));
    return numbering.Conclude(
        Compute(std::move(request), numbering.source(), numbering.sink(), context));
  }
  Inputs inputs(source, context);
  ForEachTensor(request, [&](Tensor& tensor) { inputs.Add(tensor); });
  const auto* reduce = std::get_if<ReduceRequest>(&request);
  if (reduce != nullptr && reduce->return_partial) return ComputePartial(*reduce, inputs, context);
  return Call(request, inputs, sink, context).Run(source != nullptr);
}

}  // namespace tdreduce::core
