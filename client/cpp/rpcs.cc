#include "client/cpp/rpcs.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "client/cpp/exchange.h"
#include "engine/tensor/text.h"
#include "proto/codec/graph.h"
#include "proto/codec/partials.h"
#include "proto/codec/reductions.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// `Message` has the fields input, mask and weights.
template <class Message>
absl::Status WriteWeighted(const Value& input, const Weighting& weighting,
                           const CallOptions& options, Message& message,
                           codec::Payloads& payloads) {
  TDREDUCE_RETURN_IF_ERROR(WriteInput(input, options, *message.mutable_input(), payloads));
  if (weighting.mask) {
    TDREDUCE_RETURN_IF_ERROR(
        WriteInput(*weighting.mask, options, *message.mutable_mask(), payloads, "mask"));
  }
  if (!weighting.weights) return absl::OkStatus();
  return WriteInput(*weighting.weights, options, *message.mutable_weights(), payloads, "weights");
}

template <class Message>
void WriteQuestions(const std::vector<Reduction>& reductions, const CallOptions& options,
                    Message& message) {
  for (const Reduction& reduction : reductions) {
    codec::WriteReduction(reduction, *message.add_reductions());
  }
  WriteOptions(options, *message.mutable_options());
  message.set_return_partial(options.return_partial);
}

template <class Request>
absl::Status WriteIndex(const Tensor& index, codec::Envelope<Request>& request) {
  if (const absl::Status status = CheckedElements(index.shape).status(); !status.ok()) {
    return Within("index", status);
  }
  codec::WriteTensor(index, codec::Form::kBytes, *request.message.mutable_index(),
                     request.payloads);
  return absl::OkStatus();
}

template <class Response>
absl::Status ReadAnswers(const Response& response, const CallOptions& options, int64_t results,
                         codec::ValueReader& reader, Reply& reply) {
  if constexpr (requires { response.partial(); }) {
    if (options.return_partial) {
      TDREDUCE_ASSIGN_OR_RETURN(Partial partial, codec::ReadPartial(response.partial(), reader));
      reply.partial = {std::move(partial), reply.memory};
      return absl::OkStatus();
    }
  }
  if (response.results_size() != results) {
    return Invalid(response.results_size(), " results for ", results, " reductions");
  }
  for (const v1::Result& result : response.results()) {
    TDREDUCE_ASSIGN_OR_RETURN(Value value, reader.Read(result.value()));
    reply.results.push_back({result.name(), std::move(value)});
  }
  if constexpr (requires { response.gradients(); }) {
    for (const v1::Result& gradient : response.gradients()) {
      TDREDUCE_ASSIGN_OR_RETURN(Value value, reader.Read(gradient.value()));
      reply.gradients.push_back({gradient.name(), std::move(value)});
    }
  }
  return absl::OkStatus();
}

template <class Response>
absl::StatusOr<Reply> ReadReply(const Transport& transport, const codec::ReceivedBytes& received,
                                const CallOptions& options, int64_t results) {
  const auto memory = std::make_shared<ReplyMemory>();
  codec::Envelope<Response> response;
  TDREDUCE_RETURN_IF_ERROR(DecodeReply(transport, received, *memory, response));
  Reply reply{.metrics = ReadMetrics(response.message.metrics()), .memory = memory};
  const auto allocate = [&](int64_t bytes) { return (*memory)(bytes); };
  codec::ValueReader reader(response.payloads, allocate, options.validate_only);
  const absl::Status status = ReadAnswers(response.message, options, results, reader, reply);
  if (!status.ok()) return BadReply(transport, status);
  return reply;
}

template <class Response, class Request>
absl::StatusOr<Reply> Compute(const Rpcs& rpcs, const char* method,
                              const codec::Envelope<Request>& request, int64_t results) {
  TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, codec::Encode(request));
  TDREDUCE_ASSIGN_OR_RETURN(const codec::ReceivedBytes received,
                            rpcs.transport().Call(method, std::move(encoded), rpcs.deadline()));
  return ReadReply<Response>(rpcs.transport(), received, rpcs.options(), results);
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
    TDREDUCE_RETURN_IF_ERROR(WriteWeighted(input, weighting, rpcs_.options(),
                                           *request.message.mutable_chunk(), request.payloads));
    return Send(request, std::move(owner));
  }

  absl::Status Flush() override { return upload_.Flush(); }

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
};

// Whether the input's elements can decide a shape.
bool CountsSegments(const Graph& graph, const std::string& input) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto* segments = std::get_if<nodes::SegmentReduce>(&node.kind);
    return segments != nullptr && !segments->num_segments && segments->index == input;
  });
}

Capabilities ReadCapabilities(const v1::GetCapabilitiesResponse& proto) {
  const v1::Limits& limits = proto.limits();
  Capabilities capabilities{.version = proto.version(),
                            .limits = {.max_message_bytes = limits.max_message_bytes(),
                                       .max_memory_bytes = limits.max_memory_bytes(),
                                       .max_entries = limits.max_entries(),
                                       .max_result_entries = limits.max_result_entries(),
                                       .max_depth = limits.max_depth(),
                                       .max_rank = limits.max_rank(),
                                       .max_key_bytes = limits.max_key_bytes(),
                                       .max_reductions = limits.max_reductions(),
                                       .max_quantiles = limits.max_quantiles(),
                                       .max_nodes = limits.max_nodes()}};
  for (const v1::DeviceInfo& device : proto.devices()) {
    capabilities.devices.push_back({.device = static_cast<Device>(device.device()),
                                    .name = device.name(),
                                    .healthy = device.healthy(),
                                    .problem = device.problem(),
                                    .threads = device.threads(),
                                    .memory_bytes = device.memory_bytes()});
  }
  for (int i = 0; i < proto.ops_size(); ++i) {
    if (const auto op = codec::FromProto(proto.ops(i))) capabilities.ops.push_back(*op);
  }
  for (int i = 0; i < proto.dtypes_size(); ++i) {
    if (const auto dtype = codec::FromProto(proto.dtypes(i))) capabilities.dtypes.push_back(*dtype);
  }
  return capabilities;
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
  return Compute<v1::ReduceResponse>(*this, "Reduce", request, std::ssize(reductions));
}

absl::StatusOr<Reply> Rpcs::SegmentReduce(const Value& input, const Segments& segments,
                                          const std::vector<Reduction>& reductions,
                                          const Weighting& weighting) const {
  codec::Envelope<v1::SegmentReduceRequest> request;
  v1::SegmentReduceRequest& message = request.message;
  TDREDUCE_RETURN_IF_ERROR(WriteWeighted(input, weighting, options_, message, request.payloads));
  WriteQuestions(reductions, options_, message);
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
  codec::Envelope<v1::GetCapabilitiesRequest> request;
  codec::Envelope<v1::GetCapabilitiesResponse> response;
  ReplyMemory memory;
  TDREDUCE_RETURN_IF_ERROR(
      Exchange(*transport_, "GetCapabilities", request, deadline_, memory, response));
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
  TDREDUCE_ASSIGN_OR_RETURN(Partial partial, codec::ReadPartial(envelope.message, reader));
  return PartialResult{std::move(partial), memory};
}

}  // namespace sdk
}  // namespace tdreduce
