#include "server/handlers/computation.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/core/work.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "proto/codec/enums.h"
#include "proto/codec/partials.h"

namespace tdreduce::server {
namespace {

// Room in a reply for the tags and lengths around each result.
constexpr int64_t kResultBytes = 16;

// Finds the result tensor that is most to blame for the size of a reply.
class LargestLeaf {
 public:
  explicit LargestLeaf(const Plan& plan) {
    for (const Result& result : plan.results) Visit(result, result.value);
  }

  std::string Describe() const {
    if (tensor_ == nullptr) return "";
    return absl::StrCat("result ", Quote(result_->name),
                        path_.empty() ? "" : ", " + FormatPath(path_), " has shape ",
                        FormatShape(tensor_->shape), " of ", DTypeName(tensor_->dtype), ": ");
  }

 private:
  void Visit(const Result& result, const Value& value) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      if (tensor_ != nullptr && tensor->bytes() <= tensor_->bytes()) return;
      tensor_ = tensor;
      result_ = &result;
      path_ = here_;
      return;
    }
    for (const Entry& entry : std::get<TensorDict>(value).entries) {
      here_.emplace_back(entry.key);
      Visit(result, entry.value);
      here_.pop_back();
    }
  }

  const Result* result_ = nullptr;
  const Tensor* tensor_ = nullptr;
  std::vector<std::string_view> path_;
  std::vector<std::string_view> here_;
};

int64_t OutputBytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const Result& result : plan.results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) { bytes += leaf.bytes(); });
  }
  return bytes;
}

}  // namespace

void WriteMetrics(int64_t input_bytes, int64_t output_bytes, const Report& report,
                  const CallRecord& record, v1::Metrics& metrics) {
  metrics.set_device(codec::ToProto(report.device));
  metrics.set_fallback_reason(codec::ToProto(report.fallback_reason));
  metrics.set_fallback_detail(report.fallback_detail);
  metrics.set_input_bytes(input_bytes);
  metrics.set_output_bytes(output_bytes);
  metrics.set_workspace_bytes(report.workspace.host_bytes + report.workspace.device_bytes);
  metrics.set_queue_seconds(record.queue_seconds);
  metrics.set_decode_seconds(record.decode_seconds);
  metrics.set_transfer_seconds(report.timings.transfer_seconds);
  metrics.set_compute_seconds(report.timings.compute_seconds);
}

template <class Reading>
auto Computation::WithReader(Reading read) {
  const auto allocate = [&](int64_t bytes) { return call_.host.Allocate(bytes, Lifetime::kPiece); };
  codec::ValueReader reader(*payloads_, allocate, /*elements_optional=*/options_.validate_only());
  auto value = read(reader);
  saw_lists_ |= reader.saw_lists();
  return value;
}

absl::StatusOr<Value> Computation::Read(const v1::Value& proto, std::string_view field) {
  return WithReader([&](codec::ValueReader& reader) { return reader.Read(proto, field); });
}

absl::StatusOr<Tensor> Computation::ReadIndex(const v1::Tensor& proto) {
  return WithReader([&](codec::ValueReader& reader) { return reader.Read(proto, "index"); });
}

absl::StatusOr<Partial> Computation::ReadPartial(const v1::Partial& proto) {
  return WithReader(
      [&](codec::ValueReader& reader) { return codec::ReadCheckedPartial(proto, reader); });
}

absl::StatusOr<Reserve> Computation::StartPlanning(std::span<const Reduction> reductions) {
  for (const Reduction& reduction : reductions) ops_.push_back(reduction.op);
  return Reserve([this](int64_t bytes) { return ReservePlan(bytes); });
}

absl::Status Computation::ReservePlan(int64_t bytes) {
  // Each node of a graph may scan the same large weights or index again.
  TDREDUCE_RETURN_IF_ERROR(call_.cancellation.Check());
  plan_bytes_ += bytes;
  if (plan_bytes_ > call_.limits.max_memory_bytes) {
    return TooLarge("planning ", ops_.size(), " reductions over this many entries needs ",
                    plan_bytes_, " bytes of memory; the limit is ", call_.limits.max_memory_bytes);
  }
  return call_.host.Reserve(bytes, Lifetime::kPiece);
}

codec::Form Computation::ReplyForm() const {
  const bool lists = options_.encoding() == v1::ENCODING_UNSPECIFIED
                         ? saw_lists_
                         : options_.encoding() == v1::ENCODING_LISTS;
  return lists ? codec::Form::kLists : codec::Form::kBytes;
}

// Refuses a reply that could not be sent or held, from shapes alone.
absl::StatusOr<int64_t> Computation::ReplyMemory(const Plan& plan) const {
  const bool with_elements = !options_.validate_only();
  codec::WriteCost total{.wire_bytes = kMetricsBytes};
  for (const Result& result : plan.results) {
    const codec::WriteCost cost = codec::CostOfWriting(result.value, ReplyForm(), with_elements);
    total.wire_bytes += kResultBytes + std::ssize(result.name) + cost.wire_bytes;
    total.memory_bytes += cost.memory_bytes;
  }
  const char* const form = with_elements && ReplyForm() == codec::Form::kLists ? " as lists" : "";
  if (total.wire_bytes > call_.limits.max_message_bytes) {
    return TooLarge(LargestLeaf(plan).Describe(), "the reply would have up to ", total.wire_bytes,
                    " bytes", form, "; the limit is ", call_.limits.max_message_bytes);
  }
  const int64_t needed = total.memory_bytes +
                         (with_elements ? CallHost::BlockCost(plan.program.output_block_bytes) : 0);
  if (needed > call_.limits.max_memory_bytes) {
    return TooLarge(LargestLeaf(plan).Describe(), "the reply needs ", needed, " bytes of memory",
                    form, "; the limit is ", call_.limits.max_memory_bytes);
  }
  return total.memory_bytes;
}

void Computation::WriteResult(const Result& result, v1::Result& proto,
                              codec::Payloads& payloads) const {
  proto.set_name(result.name);
  codec::WriteValue(result.value, ReplyForm(), *proto.mutable_value(), payloads);
}

// Judges the workspace and the outputs together, so that a call never waits for the one only to be
// refused the other.
absl::Status Computation::CheckFits(const Plan& plan, int64_t workspace_bytes) const {
  const int64_t needed = call_.host.held_bytes() + workspace_bytes +
                         CallHost::BlockCost(plan.program.output_block_bytes);
  if (needed <= call_.limits.max_memory_bytes) return absl::OkStatus();
  return TooLarge(LargestLeaf(plan).Describe(), "the call needs ", needed, " bytes of memory, ",
                  workspace_bytes, " of them as workspace; the limit is ",
                  call_.limits.max_memory_bytes);
}

absl::Status Computation::Execute(Plan& plan, v1::Metrics& metrics) {
  const Program& program = plan.program;
  const Cancellation& cancellation = call_.cancellation;
  CallHost& memory = call_.host;
  CallRecord& record = call_.record;

  TDREDUCE_ASSIGN_OR_RETURN(const int64_t reply_bytes, ReplyMemory(plan));
  TDREDUCE_RETURN_IF_ERROR(memory.Reserve(reply_bytes, Lifetime::kCall));
  TDREDUCE_ASSIGN_OR_RETURN(PreparedProgram prepared,
                            call_.engine.Prepare(program, static_cast<Device>(options_.device())));
  record.decode_seconds += call_.stopwatch.Lap();

  if (!options_.validate_only()) {
    const int64_t workspace_bytes = CallHost::BlockCost(prepared.report().workspace.host_bytes);
    TDREDUCE_RETURN_IF_ERROR(CheckFits(plan, workspace_bytes));
    const double work = core::WorkOf(program);
    TDREDUCE_RETURN_IF_ERROR(memory.Admit(
        {.memory_bytes = prepared.report().workspace.host_bytes + program.output_block_bytes,
         .work = work}));
    const Reserve reserve_workspace = [&](int64_t bytes) {
      return memory.Reserve(CallHost::BlockCost(bytes), Lifetime::kPiece);
    };
    TDREDUCE_RETURN_IF_ERROR(reserve_workspace(prepared.report().workspace.host_bytes));
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const outputs,
                              memory.Allocate(program.output_block_bytes, Lifetime::kCall));
    TDREDUCE_RETURN_IF_ERROR(memory.BeforeRun(work));
    TDREDUCE_RETURN_IF_ERROR(call_.engine.Run(prepared, outputs, cancellation, reserve_workspace));
    call_.stopwatch.Lap();  // The report has these times.
    TDREDUCE_RETURN_IF_ERROR(plan.Verify(outputs));
    plan.BindResults(outputs);
    record.report = prepared.report();
    record.ops = std::move(ops_);
    record.input_bytes = program.input_bytes;
    record.output_bytes = OutputBytes(plan);
  }
  WriteMetrics(program.input_bytes, OutputBytes(plan), prepared.report(), record, metrics);
  return absl::OkStatus();
}

}  // namespace tdreduce::server
