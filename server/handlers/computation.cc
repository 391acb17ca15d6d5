#include "server/handlers/computation.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>

#include "engine/core/refusals.h"
#include "engine/support/status.h"
#include "proto/codec/enums.h"
#include "proto/codec/partials.h"
#include "proto/codec/walk.h"
#include "server/handlers/layouts.h"

namespace tdreduce::server {
namespace {

void AddOps(const core::ReduceRequest& request, std::vector<Op>& ops) {
  for (const Reduction& reduction : request.reductions) ops.push_back(reduction.op);
}

void AddOps(const core::ScatterRequest& request, std::vector<Op>& ops) {
  ops.push_back(request.scatter.op);
}

void AddOps(const Graph& graph, std::vector<Op>& ops) {
  const auto add = [&](const auto& node) {
    if constexpr (requires { node.reduction; }) ops.push_back(node.reduction.op);
    if constexpr (requires { node.op; }) ops.push_back(node.op);
  };
  for (const Node& node : graph.nodes) std::visit(add, node.kind);
}

}  // namespace

Computation::Computation(Call& call, const v1::CallOptions& options, Peer* peer)
    : call_(call),
      options_(options),
      peer_(peer),
      context_{call.engine,
               *this,
               call.cancellation,
               call.limits.max_memory_bytes,
               static_cast<Device>(options.device()),
               options.validate_only(),
               call.limits.tiling} {}

core::Source* Computation::source() const {
  if (files_ != nullptr) return files_.get();
  return peer_source();
}

void Computation::BeginSource(core::Request& request) {
  if (peer_ != nullptr) {
    peer_->source.Begin(request, [&](const Tensor& tensor) {
      return files_ == nullptr || !files_->IsPlaceholder(tensor);
    });
  }
  if (files_ == nullptr) return;
  files_->Begin(request, peer_source());
  prefers_lists_ = true;  // The SDKs use Compute, so this is likely a person with grpcurl.
}

absl::Status Computation::EndSource(const absl::Status& outcome) {
  return files_ == nullptr ? outcome : std::exchange(files_, nullptr)->Conclude(outcome);
}

absl::StatusOr<Partial> Computation::ReadPartial(const v1::Partial& proto,
                                                 const codec::Payloads& payloads) {
  RequestReader reader(payloads, call_, context_.validate_only);
  absl::StatusOr<Partial> partial = reader.Read(proto);
  prefers_lists_ |= reader.saw_lists();
  return partial;
}

absl::StatusOr<core::Outcome> Computation::Run(core::Request request, Layouts* layouts) {
  std::visit([&](const auto& kind) { AddOps(kind, ops_); }, request);
  if (const auto* graph = std::get_if<Graph>(&request)) first_gradient_ = graph->outputs.size();
  if (peer_ != nullptr) peer_->sink.set_first_gradient(first_gradient_);
  const auto* const reduce = std::get_if<core::ReduceRequest>(&request);
  std::optional<core::ReduceRequest> validated;
  if (reduce != nullptr && context_.validate_only) validated = *reduce;

  absl::StatusOr<core::Outcome> outcome =
      core::Compute(std::move(request), source(), sink(), context_);
  TDREDUCE_RETURN_IF_ERROR(EndSource(outcome.status()));
  // For results the engine's report has the compute time. A partial takes more, to gather states.
  const double seconds = call_.stopwatch.Lap();
  if (outcome->partial) computing_seconds_ += seconds;
  if (validated && options_.return_layouts()) {
    TDREDUCE_RETURN_IF_ERROR(WriteLayouts(*validated, call_.host, *layouts));
  } else if (validated && peer_ == nullptr) {
    TDREDUCE_RETURN_IF_ERROR(CheckLaidOutAsBroadcast(*validated));
  }
  return outcome;
}

void Computation::CountOps(std::span<const Reduction> reductions) {
  for (const Reduction& reduction : reductions) ops_.push_back(reduction.op);
}

absl::Status Computation::Reserve(int64_t bytes, Lifetime lifetime) {
  return call_.host.Reserve(bytes, lifetime);
}

absl::StatusOr<std::byte*> Computation::Allocate(int64_t bytes, Lifetime lifetime) {
  return call_.host.Allocate(bytes, lifetime);
}

absl::Status Computation::Admit(const core::Estimate& estimate) {
  call_.record.decode_seconds += call_.stopwatch.Lap();
  core::Estimate whole = estimate;
  if (peer_ != nullptr && !context_.validate_only) {
    whole.memory_bytes +=
        peer_->source.unreserved_bytes() + peer_->sink.BufferBytesFor(estimate.results);
  }
  if (estimate.results.empty()) return call_.host.Admit(whole);

  TDREDUCE_ASSIGN_OR_RETURN(const int64_t reply_bytes, ReplyMemory(estimate.results));
  whole.memory_bytes += reply_bytes;
  TDREDUCE_RETURN_IF_ERROR(
      core::CheckEstimate(call_.host.held_bytes(), whole, call_.limits.max_memory_bytes));
  TDREDUCE_RETURN_IF_ERROR(call_.host.Admit(whole));
  return call_.host.Reserve(reply_bytes, Lifetime::kCall);
}

codec::Form Computation::ReplyForm() const {
  const bool lists = options_.encoding() == v1::ENCODING_UNSPECIFIED
                         ? prefers_lists_
                         : options_.encoding() == v1::ENCODING_LISTS;
  return lists && peer_ == nullptr ? codec::Form::kLists : codec::Form::kBytes;
}

// In a Compute call the outline and the summary cannot be cut into several messages, so they may
// pass --max_message_mb. Only memory and Protobuf limit them.
int64_t Computation::max_reply_bytes() const {
  return peer_ != nullptr ? codec::kMaxWireBytes : call_.limits.max_message_bytes;
}

// The memory that writing the reply takes, from shapes alone. Fails if it could not be sent.
absl::StatusOr<int64_t> Computation::ReplyMemory(std::span<const Result> results) const {
  const bool with_elements = !context_.validate_only && peer_ == nullptr;
  const codec::WriteCost cost = CostOfReply(results, ReplyForm(), with_elements);
  if (cost.wire_bytes <= max_reply_bytes()) return cost.memory_bytes;
  return TooLarge(core::DescribeLargest(results), "the reply would have up to ", cost.wire_bytes,
                  " bytes", with_elements && ReplyForm() == codec::Form::kLists ? " as lists" : "",
                  "; the limit is ", max_reply_bytes());
}

absl::Status Computation::WritePartial(const Partial& partial, v1::Partial& proto,
                                       codec::Payloads& payloads) {
  const codec::WriteCost cost = codec::CostOfWriting(partial, ReplyForm(), !context_.validate_only);
  if (kMetricsBytes + cost.wire_bytes > max_reply_bytes()) {
    return TooLarge("the partial would have up to ", cost.wire_bytes, " bytes; the limit is ",
                    max_reply_bytes(), ". Cut the input along a dim that is kept");
  }
  TDREDUCE_RETURN_IF_ERROR(call_.host.Reserve(cost.memory_bytes, Lifetime::kCall));
  codec::WritePartial(partial, ReplyForm(), proto, payloads);
  return absl::OkStatus();
}

void Computation::Conclude(const core::Outcome& outcome, v1::Metrics& metrics) {
  CallRecord& record = call_.record;
  Report& report = context_.report;
  // Merging states takes time outside the programs, which have their own in the report.
  report.timings.compute_seconds = std::max(report.timings.compute_seconds,
                                            computing_seconds_ - report.timings.transfer_seconds);
  if (!context_.validate_only) {
    record.report = report;
    record.ops = std::move(ops_);
    record.input_bytes = context_.input_bytes;
    record.output_bytes = outcome.output_bytes;
  }
  metrics.set_device(codec::ToProto(report.device));
  metrics.set_fallback_reason(codec::ToProto(report.fallback_reason));
  metrics.set_fallback_detail(report.fallback_detail);
  metrics.set_input_bytes(context_.input_bytes);
  metrics.set_output_bytes(outcome.output_bytes);
  metrics.set_workspace_bytes(report.workspace.host_bytes + report.workspace.device_bytes);
  metrics.set_queue_seconds(record.queue_seconds);
  metrics.set_decode_seconds(record.decode_seconds);
  metrics.set_transfer_seconds(report.timings.transfer_seconds);
  metrics.set_compute_seconds(report.timings.compute_seconds);
  metrics.set_read_bytes(record.read_bytes);
  metrics.set_read_seconds(record.read_seconds);
}

}  // namespace tdreduce::server
