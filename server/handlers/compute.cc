#include "server/handlers/compute.h"

#include <utility>

#include "engine/support/status.h"
#include "server/handlers/computation.h"
#include "server/handlers/merge.h"
#include "server/handlers/message_kinds.h"
#include "server/handlers/stream.h"

namespace tdreduce::server {
namespace {

// One call, after its first message.
class ComputeCall {
 public:
  ComputeCall(Call& call, MessageStream& messages, const v1::CallOptions& options)
      : call_(call),
        messages_(messages),
        peer_(call, messages),
        computation_(call, options, &peer_) {}

  template <class Proto>
  absl::StatusOr<codec::Encoded> ServeRequest(const Proto& proto, const codec::Payloads& payloads) {
    TDREDUCE_ASSIGN_OR_RETURN(core::Request request, computation_.Read(proto, payloads));
    TDREDUCE_ASSIGN_OR_RETURN(const core::Outcome outcome,
                              computation_.Run(std::move(request), summary_.mutable_layouts()));
    TDREDUCE_RETURN_IF_ERROR(EndInput());
    return Summarize(outcome);
  }

  absl::StatusOr<codec::Encoded> ServeMerge(const v1::MergeOutline& outline) {
    TDREDUCE_ASSIGN_OR_RETURN(const core::Outcome outcome, RunMerge(outline, call_, computation_));
    TDREDUCE_RETURN_IF_ERROR(EndInput());
    return Summarize(outcome);
  }

  absl::StatusOr<codec::Encoded> ServeStream(const v1::StreamHeader& header) {
    TDREDUCE_ASSIGN_OR_RETURN(
        const core::Outcome outcome,
        RunStream<v1::ComputeRequest>(header, call_, messages_, computation_));
    TDREDUCE_RETURN_IF_ERROR(peer_.sink.Flush());
    return Summarize(outcome);
  }

 private:
  absl::Status EndInput() {
    TDREDUCE_RETURN_IF_ERROR(peer_.sink.Flush());
    TDREDUCE_RETURN_IF_ERROR(peer_.source.End());
    return AwaitClose(messages_, "the last one that was asked for; answer each `wanted` once");
  }

  absl::StatusOr<codec::Encoded> Summarize(const core::Outcome& outcome) {
    TDREDUCE_RETURN_IF_ERROR(computation_.Answer(outcome, summary_, response_.payloads));
    return codec::Encode(response_);
  }

  Call& call_;
  MessageStream& messages_;
  Peer peer_;
  Computation computation_;
  codec::Envelope<v1::ComputeResponse> response_;
  v1::Summary& summary_ = *response_.message.mutable_summary();
};

}  // namespace

absl::StatusOr<codec::Encoded> Compute(Call& call, MessageStream& messages) {
  codec::Envelope<v1::ComputeRequest> first;
  const v1::ComputeRequest& message = first.message;
  TDREDUCE_ASSIGN_OR_RETURN(const bool came,
                            ReceiveRequest(call, messages, first.message, first.payloads));
  if (!came) return Invalid("the call ended without a request message");
  const auto serve = [&](const auto& proto) {
    return ComputeCall(call, messages, proto.options()).ServeRequest(proto, first.payloads);
  };
  switch (message.kind_case()) {
    case v1::ComputeRequest::kReduce:
      return serve(message.reduce());
    case v1::ComputeRequest::kSegmentReduce:
      return serve(message.segment_reduce());
    case v1::ComputeRequest::kScatterReduce:
      return serve(message.scatter_reduce());
    case v1::ComputeRequest::kEvaluate:
      return serve(message.evaluate());
    case v1::ComputeRequest::kMerge:
      return ComputeCall(call, messages, message.merge().request().options())
          .ServeMerge(message.merge());
    case v1::ComputeRequest::kStream:
      return ComputeCall(call, messages, message.stream().options()).ServeStream(message.stream());
    case v1::ComputeRequest::kChunk:
    case v1::ComputeRequest::kEnd:
    case v1::ComputeRequest::kBoxes:
    case v1::ComputeRequest::KIND_NOT_SET:
      break;
  }
  return Invalid(DescribeKind(message), " came first; expected a request");
}

}  // namespace tdreduce::server
