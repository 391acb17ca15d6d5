#include "server/handlers/accumulation.h"

#include <algorithm>
#include <utility>

#include "engine/core/work.h"
#include "engine/partial/answers.h"
#include "engine/support/status.h"
#include "proto/codec/partials.h"

namespace tdreduce::server {
namespace {

// With `validate_only`, shapes could add up to anything.
void Count(const Tensor& tensor, int64_t& bytes) {
  bytes = std::min(bytes + tensor.bytes(), int64_t{1} << 62);
}

void Count(const Partial& partial, int64_t& bytes) {
  for (const PartialState& state : partial.states) {
    for (const NamedTensor& named : state.tensors) Count(named.tensor, bytes);
  }
}

void Add(const Report& run, Report& total) {
  if (run.device == Device::kCuda) total.device = Device::kCuda;
  if (total.fallback_reason == FallbackReason::kNone) {
    total.fallback_reason = run.fallback_reason;
    total.fallback_detail = run.fallback_detail;
  }
  total.workspace = {std::max(total.workspace.host_bytes, run.workspace.host_bytes),
                     std::max(total.workspace.device_bytes, run.workspace.device_bytes)};
  total.timings.transfer_seconds += run.timings.transfer_seconds;
  total.timings.compute_seconds += run.timings.compute_seconds;
}

}  // namespace

absl::Status Accumulation::Reserve(int64_t bytes, Lifetime lifetime) {
  return call_.host.Reserve(bytes, lifetime);
}

absl::StatusOr<std::byte*> Accumulation::Allocate(int64_t bytes, Lifetime lifetime) {
  return call_.host.Allocate(bytes, lifetime);
}

absl::StatusOr<const std::byte*> Accumulation::Run(const Program& program) {
  const auto device = static_cast<Device>(computation_.options().device());
  TDREDUCE_ASSIGN_OR_RETURN(PreparedProgram prepared,
                            call_.engine.Prepare(program, device, input_bytes_));
  call_.record.decode_seconds += call_.stopwatch.Lap();
  std::byte* outputs = nullptr;
  if (with_elements()) {
    TDREDUCE_RETURN_IF_ERROR(call_.host.Admit({.work = core::WorkOf(program)}));
    const auto reserve_workspace = [&](int64_t bytes) {
      return Reserve(CallHost::BlockCost(bytes), Lifetime::kPiece);
    };
    TDREDUCE_RETURN_IF_ERROR(reserve_workspace(prepared.report().workspace.host_bytes));
    TDREDUCE_ASSIGN_OR_RETURN(outputs, Allocate(program.output_block_bytes, Lifetime::kPiece));
    TDREDUCE_RETURN_IF_ERROR(call_.host.BeforeRun(core::WorkOf(program)));
    TDREDUCE_RETURN_IF_ERROR(
        call_.engine.Run(prepared, outputs, call_.cancellation, reserve_workspace));
    call_.stopwatch.Lap();  // The report has these times.
  }
  Add(prepared.report(), report_);
  return outputs;
}

void Accumulation::CountInput(const Tensor& tensor) { Count(tensor, input_bytes_); }

void Accumulation::CountInput(const Partial& partial) { Count(partial, input_bytes_); }

void Accumulation::CountInput(const Value& input, const Weighting& weighting) {
  const auto count = [this](const Tensor& tensor) { CountInput(tensor); };
  ForEachLeaf(input, count);
  if (weighting.mask) ForEachLeaf(*weighting.mask, count);
  if (weighting.weights) ForEachLeaf(*weighting.weights, count);
}

absl::Status Accumulation::AnswerWithPartial(const Accumulator& accumulator, v1::Partial& proto,
                                             codec::Payloads& payloads) {
  TDREDUCE_ASSIGN_OR_RETURN(const Partial partial, ExportPartial(accumulator));
  const codec::Form form = computation_.ReplyForm();
  const codec::WriteCost cost = codec::CostOfWriting(partial, form, with_elements());
  if (kMetricsBytes + cost.wire_bytes > call_.limits.max_message_bytes) {
    return TooLarge("the partial would have up to ", cost.wire_bytes, " bytes; the limit is ",
                    call_.limits.max_message_bytes, ". Cut the input along a dim that is kept");
  }
  TDREDUCE_RETURN_IF_ERROR(Reserve(cost.memory_bytes, Lifetime::kCall));
  codec::WritePartial(partial, form, proto, payloads);
  Count(partial, output_bytes_);
  return absl::OkStatus();
}

absl::Status Accumulation::AnswerWithResults(const Accumulator& accumulator, ResultProtos& protos,
                                             codec::Payloads& payloads) {
  TDREDUCE_ASSIGN_OR_RETURN(Plan plan, PlanResults(accumulator));
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t reply_bytes, computation_.ReplyMemory(plan));
  TDREDUCE_RETURN_IF_ERROR(Reserve(reply_bytes, Lifetime::kCall));
  if (with_elements()) {
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const outputs,
                              Allocate(plan.program.output_block_bytes, Lifetime::kCall));
    TDREDUCE_RETURN_IF_ERROR(WriteResults(accumulator, plan, outputs));
    plan.BindResults(outputs);
  }
  for (const OutputBuffer& output : plan.program.outputs) output_bytes_ += output.bytes();
  for (const Result& result : plan.results) {
    computation_.WriteResult(result, *protos.Add(), payloads);
  }
  return absl::OkStatus();
}

void Accumulation::Conclude(const Accumulator& accumulator, v1::Metrics& metrics) {
  CallRecord& record = call_.record;
  if (with_elements()) {
    CountComputing();
    record.report = report_;
    for (const Reduction& reduction : accumulator.reductions()) record.ops.push_back(reduction.op);
    record.input_bytes = input_bytes_;
    record.output_bytes = output_bytes_;
  }
  WriteMetrics(input_bytes_, output_bytes_, report_, record, metrics);
}

}  // namespace tdreduce::server
