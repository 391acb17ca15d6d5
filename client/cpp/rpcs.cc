#include "client/cpp/rpcs.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "client/cpp/messages.h"
#include "engine/tensor/text.h"
#include "proto/codec/encode.h"
#include "proto/codec/graph.h"
#include "proto/codec/partials.h"

namespace tdreduce {
inline namespace sdk {
namespace {

template <class Request>
absl::StatusOr<codec::ReceivedBytes> Call(const Rpcs& rpcs, const char* method,
                                          const codec::Envelope<Request>& request) {
  TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, codec::Encode(request));
  return rpcs.transport().Call(method, std::move(encoded), rpcs.deadline());
}

template <class Response, class Request>
absl::StatusOr<Reply> Compute(const Rpcs& rpcs, const char* method,
                              const codec::Envelope<Request>& request, int64_t results) {
  TDREDUCE_ASSIGN_OR_RETURN(const codec::ReceivedBytes received, Call(rpcs, method, request));
  return ReadReply<Response>(rpcs.transport(), received, rpcs.options(), results);
}

// The SDK cuts by the planner's own rule for layouts, so it has no need to read those of the reply.
template <class Message>
void AllowAnyLayout(Message& message) {
  const bool is_weighted = message.has_mask() || message.has_weights();
  message.mutable_options()->set_return_layouts(is_weighted && message.options().validate_only());
}

class StreamCall final : public ChunkWriter {
 public:
  explicit StreamCall(Rpcs rpcs)
      : rpcs_(std::move(rpcs)), upload_(rpcs_.transport(), "ReduceStream", rpcs_.deadline()) {}

  absl::Status WriteHeader(const std::vector<Reduction>& reductions) {
    results_ = std::ssize(reductions);
    Request request;
    WriteQuestions(reductions, rpcs_.options(), *request.message.mutable_header());
    return Send(request);
  }

  absl::Status Write(const Value& input, const Weighting& weighting,
                     std::shared_ptr<const void> owner) override {
    Request request;
    v1::StreamChunk& chunk =
        outlined_ ? *request.message.mutable_piece() : *request.message.mutable_chunk();
    TDREDUCE_RETURN_IF_ERROR(
        WriteWeighted(input, weighting, rpcs_.options(), chunk, request.payloads));
    return Send(request, std::move(owner));
  }

  absl::Status Outline(const Value& input, const Weighting& weighting) override {
    outlined_ = true;
    Request request;
    TDREDUCE_RETURN_IF_ERROR(WriteWeighted(input, weighting, {.validate_only = true},
                                           *request.message.mutable_outline(), request.payloads));
    return Send(request);
  }

  absl::Status Flush() override {
    outlined_ = false;
    return upload_.Flush();
  }

  absl::StatusOr<Reply> Finish() override {
    Request request;
    request.message.mutable_end();
    TDREDUCE_RETURN_IF_ERROR(Send(request));
    TDREDUCE_ASSIGN_OR_RETURN(const codec::ReceivedBytes received, upload_.Finish());
    return ReadReply<v1::ReduceStreamResponse>(rpcs_.transport(), received, rpcs_.options(),
                                               results_);
  }

 private:
  using Request = codec::Envelope<v1::ReduceStreamRequest>;

  absl::Status Send(const Request& request, std::shared_ptr<const void> owner = nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, codec::Encode(request));
    return upload_.Write(std::move(encoded), std::move(owner));
  }

  const Rpcs rpcs_;
  Transport::Upload upload_;
  int64_t results_ = 0;
  bool outlined_ = false;
};

// Whether the input's elements can decide a shape.
bool CountsSegments(const Graph& graph, const std::string& input) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto* segments = std::get_if<nodes::SegmentReduce>(&node.kind);
    return segments != nullptr && !segments->num_segments && segments->index == input;
  });
}

}  // namespace

Rpcs::Rpcs(const Client& client, const CallOptions& options)
    : transport_(client.transport_),
      options_(options),
      deadline_(transport_->DeadlineAfter(options.timeout)) {}

Rpcs Rpcs::ValidatingOnly() const {
  Rpcs rpcs = *this;
  rpcs.options_.validate_only = true;
  return rpcs;
}

Rpcs Rpcs::ReturningPartials() const {
  Rpcs rpcs = *this;
  rpcs.options_.return_partial = true;
  return rpcs;
}

absl::StatusOr<Reply> Rpcs::Reduce(const Value& input, const std::vector<Reduction>& reductions,
                                   const Weighting& weighting) const {
  codec::Envelope<v1::ReduceRequest> request;
  TDREDUCE_RETURN_IF_ERROR(
      WriteWeighted(input, weighting, options_, request.message, request.payloads));
  WriteQuestions(reductions, options_, request.message);
  AllowAnyLayout(request.message);
  return Compute<v1::ReduceResponse>(*this, "Reduce", request, std::ssize(reductions));
}

absl::StatusOr<Reply> Rpcs::SegmentReduce(const Value& input, const Segments& segments,
                                          const std::vector<Reduction>& reductions,
                                          const Weighting& weighting) const {
  codec::Envelope<v1::SegmentReduceRequest> request;
  v1::SegmentReduceRequest& message = request.message;
  TDREDUCE_RETURN_IF_ERROR(WriteWeighted(input, weighting, options_, message, request.payloads));
  WriteQuestions(reductions, options_, message);
  AllowAnyLayout(message);
  TDREDUCE_RETURN_IF_ERROR(WriteIndex(segments.index, request));
  if (segments.num_segments) message.set_num_segments(*segments.num_segments);
  codec::WriteAxes(segments.axis, *message.mutable_axis());
  return Compute<v1::SegmentReduceResponse>(*this, "SegmentReduce", request,
                                            std::ssize(reductions));
}

absl::StatusOr<Reply> Rpcs::ScatterReduce(const Value& input, const Value& src,
                                          const Scatter& scatter) const {
  if (options_.return_partial) return Invalid("ScatterReduce has no partial results");
  codec::Envelope<v1::ScatterReduceRequest> request;
  v1::ScatterReduceRequest& message = request.message;
  WriteOptions(options_, *message.mutable_options());
  TDREDUCE_RETURN_IF_ERROR(WriteInput(input, options_, *message.mutable_input(), request.payloads));
  TDREDUCE_RETURN_IF_ERROR(
      WriteInput(src, options_, *message.mutable_src(), request.payloads, "src"));
  TDREDUCE_RETURN_IF_ERROR(WriteIndex(scatter.index, request));
  message.mutable_index_shape()->Add(scatter.index_shape.begin(), scatter.index_shape.end());
  message.set_dim(scatter.dim);
  message.set_op(codec::ToProto(scatter.op));
  message.set_exclude_self(scatter.exclude_self);
  return Compute<v1::ScatterReduceResponse>(*this, "ScatterReduce", request, 1);
}

absl::StatusOr<Reply> Rpcs::MergePartials(std::span<const PartialResult> partials,
                                          int64_t dim) const {
  if (partials.empty()) return Invalid("there are no partials to merge");
  codec::Envelope<v1::MergePartialsRequest> request;
  v1::MergePartialsRequest& message = request.message;
  for (const PartialResult& partial : partials) {
    codec::WritePartial(partial.contents, codec::Form::kBytes, *message.add_partials(),
                        request.payloads);
  }
  message.set_dim(dim);
  WriteOptions(options_, *message.mutable_options());
  message.set_return_partial(options_.return_partial);
  return Compute<v1::MergePartialsResponse>(*this, "MergePartials", request,
                                            std::ssize(partials.front().contents.reductions));
}

absl::StatusOr<Reply> Rpcs::Evaluate(const Graph& graph) const {
  if (options_.return_partial) return Invalid("Evaluate has no partial results");
  codec::Envelope<v1::EvaluateRequest> request;
  v1::EvaluateRequest& message = request.message;
  WriteOptions(options_, *message.mutable_options());
  for (const auto& [name, value] : graph.inputs) {
    v1::NamedInput& input = *message.add_inputs();
    input.set_name(name);
    const CallOptions options{.validate_only =
                                  options_.validate_only && !CountsSegments(graph, name)};
    TDREDUCE_RETURN_IF_ERROR(WriteInput(value, options, *input.mutable_value(), request.payloads,
                                        ("input " + Quote(name)).c_str()));
  }
  for (const Node& node : graph.nodes) codec::WriteNode(node, *message.add_nodes());
  for (const std::string& output : graph.outputs) message.add_outputs(output);
  if (graph.backward) codec::WriteBackward(*graph.backward, *message.mutable_backward());
  TDREDUCE_ASSIGN_OR_RETURN(Reply reply, Compute<v1::EvaluateResponse>(*this, "Evaluate", request,
                                                                       std::ssize(graph.outputs)));
  const size_t wanted = graph.backward ? graph.backward->inputs.size() : 0;
  if (reply.gradients.size() == wanted) return reply;
  return BadReply(*transport_,
                  Invalid(reply.gradients.size(), " gradients for ", wanted, " inputs"));
}

absl::StatusOr<Capabilities> Rpcs::GetCapabilities() const {
  const codec::Envelope<v1::GetCapabilitiesRequest> request{};
  TDREDUCE_ASSIGN_OR_RETURN(const codec::ReceivedBytes received,
                            Call(*this, "GetCapabilities", request));
  codec::Envelope<v1::GetCapabilitiesResponse> response;
  ReplyMemory memory;
  TDREDUCE_RETURN_IF_ERROR(DecodeReply(*transport_, received, memory, response));
  return ReadCapabilities(response.message);
}

absl::StatusOr<std::unique_ptr<ChunkWriter>> Rpcs::OpenStream(
    const std::vector<Reduction>& reductions) const {
  std::unique_ptr<StreamCall> call;
  TDREDUCE_RETURN_IF_ERROR(transport_->Retry(deadline_, [&] {
    call = std::make_unique<StreamCall>(*this);
    const absl::Status status = call->WriteHeader(reductions);
    return status.ok() ? call->Flush() : status;
  }));
  return call;
}

absl::StatusOr<Reply> Rpcs::ReduceStream(const std::vector<Reduction>& reductions,
                                         absl::FunctionRef<absl::Status(ChunkWriter&)> feed) const {
  Reply reply;
  TDREDUCE_RETURN_IF_ERROR(transport_->Retry(deadline_, [&]() -> absl::Status {
    StreamCall call(*this);
    TDREDUCE_RETURN_IF_ERROR(call.WriteHeader(reductions));
    TDREDUCE_RETURN_IF_ERROR(feed(call));
    TDREDUCE_ASSIGN_OR_RETURN(reply, call.Finish());
    return absl::OkStatus();
  }));
  return reply;
}

absl::Status Rpcs::CheckDeadline() const {
  if (absl::Now() < deadline_.time) return absl::OkStatus();
  return absl::DeadlineExceededError("the call did not end within " +
                                     absl::FormatDuration(deadline_.timeout));
}

int64_t WireBytes(const PartialResult& partial) {
  return codec::CostOfWriting(partial.contents, codec::Form::kBytes, true).wire_bytes;
}

absl::StatusOr<std::string> SerializePartial(const PartialResult& partial) {
  codec::Envelope<v1::Partial> envelope;
  codec::WritePartial(partial.contents, codec::Form::kBytes, envelope.message, envelope.payloads);
  TDREDUCE_ASSIGN_OR_RETURN(const codec::Encoded encoded, codec::Encode(envelope));
  std::string bytes;
  bytes.reserve(WireBytes(partial));
  for (const std::string_view slice : encoded.slices) bytes += slice;
  return bytes;
}

absl::StatusOr<PartialResult> ParsePartial(std::string_view bytes) {
  const auto memory = std::make_shared<ReplyMemory>();
  const auto allocate = [&](int64_t size) { return (*memory)(size); };
  codec::Envelope<v1::Partial> envelope;
  const auto decode = [&](bool allow_unknown) {
    envelope.message.Clear();
    return codec::Decode({&bytes, 1}, {.allow_unknown = allow_unknown}, allocate, envelope);
  };
  // A field that this library would drop is refused, but a newer version is the better reason.
  const absl::Status status = decode(false);
  const bool is_newer =
      !status.ok() && decode(true).ok() && envelope.message.version() > kPartialVersion;
  if (!status.ok() && !is_newer) return Within("not a whole partial result", status);
  codec::ValueReader reader(envelope.payloads, allocate, /*elements_optional=*/false);
  TDREDUCE_ASSIGN_OR_RETURN(Partial partial, codec::ReadCheckedPartial(envelope.message, reader));
  return PartialResult{std::move(partial), memory};
}

}  // namespace sdk
}  // namespace tdreduce
