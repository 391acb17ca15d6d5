#include "tdreduce/client.h"

#include <algorithm>
#include <new>

#include "absl/strings/ascii.h"
#include "client/cpp/transport.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"
#include "proto/codec/decode.h"
#include "proto/codec/encode.h"
#include "proto/codec/enums.h"
#include "proto/codec/reductions.h"
#include "proto/codec/values.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// The allocator that the codec decodes a reply into.
class ReplyMemory {
 public:
  absl::StatusOr<std::byte*> operator()(int64_t bytes) {
    auto* block = static_cast<std::byte*>(operator new(bytes, kAlignment, std::nothrow));
    if (block == nullptr) return TooLarge("not enough memory for ", bytes, " bytes");
    blocks_.emplace_back(block);
    return block;
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(std::byte* block) const { operator delete(block, kAlignment); }
  };
  std::vector<std::unique_ptr<std::byte, Free>> blocks_;
};

// Keeps a fault in the reply from reading like one in the caller's input.
absl::Status BadReply(const Transport& transport, const absl::Status& error) {
  return absl::InternalError(
      absl::StrCat("cannot read the reply from ", transport.address(), ": ", error.message()));
}

template <class Request, class Response>
absl::Status Exchange(const Transport& transport, const char* method,
                      const codec::Envelope<Request>& request,
                      std::optional<absl::Duration> timeout, ReplyMemory& memory,
                      codec::Envelope<Response>& response) {
  TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, codec::Encode(request));
  TDREDUCE_ASSIGN_OR_RETURN(const codec::ReceivedBytes received,
                            transport.Call(method, std::move(encoded), timeout));
  const auto allocate = [&](int64_t bytes) { return memory(bytes); };
  const absl::Status status =
      codec::Decode(received.slices(), {.allow_unknown = true}, allocate, response);
  return status.ok() ? status : BadReply(transport, status);
}

Value WithoutElements(Value value) {
  ForEachLeaf(value, [](Tensor& tensor) { tensor.data = nullptr; });
  return value;
}

Metrics ReadMetrics(const v1::Metrics& proto) {
  return {.device = static_cast<Device>(proto.device()),
          .fallback_reason = static_cast<FallbackReason>(proto.fallback_reason()),
          .fallback_detail = proto.fallback_detail(),
          .input_bytes = proto.input_bytes(),
          .output_bytes = proto.output_bytes(),
          .workspace_bytes = proto.workspace_bytes(),
          .queue_seconds = proto.queue_seconds(),
          .decode_seconds = proto.decode_seconds(),
          .transfer_seconds = proto.transfer_seconds(),
          .compute_seconds = proto.compute_seconds()};
}

// One call of an RPC that takes CallOptions and answers with Results and Metrics.
template <class Request, class Response>
class Computation {
 public:
  explicit Computation(const CallOptions& options) : options_(options) {
    message().mutable_options()->set_device(codec::ToProto(options.device));
    message().mutable_options()->set_validate_only(options.validate_only);
  }

  Request& message() { return request_.message; }

  // `field` names any but the main input in errors.
  absl::Status Write(const Value& value, v1::Value& proto, const char* field = nullptr) {
    if (const absl::Status status = ValidateValue(value); !status.ok()) {
      return field != nullptr ? Within(field, status) : status;
    }
    const auto write = [&](const Value& sent) {
      codec::WriteValue(sent, codec::Form::kBytes, proto, request_.payloads);
    };
    options_.validate_only ? write(WithoutElements(value)) : write(value);
    return absl::OkStatus();
  }

  absl::Status WriteIndex(const Tensor& index) {
    if (const absl::Status status = CheckedElements(index.shape).status(); !status.ok()) {
      return Within("index", status);
    }
    codec::WriteTensor(index, codec::Form::kBytes, *message().mutable_index(), request_.payloads);
    return absl::OkStatus();
  }

  absl::Status WriteReductions(const std::vector<Reduction>& reductions,
                               const Weighting& weighting) {
    for (const Reduction& reduction : reductions) {
      codec::WriteReduction(reduction, *message().add_reductions());
    }
    if (weighting.mask) {
      TDREDUCE_RETURN_IF_ERROR(Write(*weighting.mask, *message().mutable_mask(), "mask"));
    }
    if (!weighting.weights) return absl::OkStatus();
    return Write(*weighting.weights, *message().mutable_weights(), "weights");
  }

  absl::StatusOr<Reply> Send(const Transport& transport, const char* method, int64_t results) {
    const auto memory = std::make_shared<ReplyMemory>();
    codec::Envelope<Response> response;
    TDREDUCE_RETURN_IF_ERROR(
        Exchange(transport, method, request_, options_.timeout, *memory, response));
    if (response.message.results_size() != results) {
      return BadReply(transport, Invalid(response.message.results_size(), " results for ", results,
                                         " reductions"));
    }
    Reply reply{.metrics = ReadMetrics(response.message.metrics()), .memory = memory};
    const auto allocate = [&](int64_t bytes) { return (*memory)(bytes); };
    codec::ValueReader reader(response.payloads, allocate, options_.validate_only);
    for (const v1::Result& result : response.message.results()) {
      absl::StatusOr<Value> value = reader.Read(result.value());
      if (!value.ok()) return BadReply(transport, value.status());
      reply.results.push_back({result.name(), *std::move(value)});
    }
    return reply;
  }

 private:
  const CallOptions& options_;
  codec::Envelope<Request> request_;
};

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
                                       .max_quantiles = limits.max_quantiles()}};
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

absl::StatusOr<Client> Client::Create(const std::string& address, const ClientOptions& options) {
  if (address.empty()) return Invalid("the server's address is empty; expected HOST:PORT");
  if (address.starts_with("http://") || address.starts_with("https://")) {
    return Invalid("the server's address ", Quote(address), " is a URL; expected HOST:PORT");
  }
  if (options.retries < 0) return Invalid("retries is ", options.retries, "; expected 0 or more");
  if (!std::ranges::all_of(options.token, absl::ascii_isprint)) {
    return Invalid("the token must be one line of printable ASCII");
  }
  if (options.tls && options.tls->cert_pem.empty() != options.tls->key_pem.empty()) {
    return Invalid("a TLS certificate and its key must be given together");
  }
  return Client(std::make_shared<Transport>(address, options));
}

absl::StatusOr<Reply> Client::Reduce(const Value& input, const std::vector<Reduction>& reductions,
                                     const Weighting& weighting, const CallOptions& options) const {
  Computation<v1::ReduceRequest, v1::ReduceResponse> call(options);
  TDREDUCE_RETURN_IF_ERROR(call.Write(input, *call.message().mutable_input()));
  TDREDUCE_RETURN_IF_ERROR(call.WriteReductions(reductions, weighting));
  return call.Send(*transport_, "Reduce", std::ssize(reductions));
}

absl::StatusOr<Reply> Client::SegmentReduce(const Value& input, const Segments& segments,
                                            const std::vector<Reduction>& reductions,
                                            const Weighting& weighting,
                                            const CallOptions& options) const {
  Computation<v1::SegmentReduceRequest, v1::SegmentReduceResponse> call(options);
  v1::SegmentReduceRequest& message = call.message();
  TDREDUCE_RETURN_IF_ERROR(call.Write(input, *message.mutable_input()));
  TDREDUCE_RETURN_IF_ERROR(call.WriteReductions(reductions, weighting));
  TDREDUCE_RETURN_IF_ERROR(call.WriteIndex(segments.index));
  if (segments.num_segments) message.set_num_segments(*segments.num_segments);
  codec::WriteAxes(segments.axis, *message.mutable_axis());
  return call.Send(*transport_, "SegmentReduce", std::ssize(reductions));
}

absl::StatusOr<Reply> Client::ScatterReduce(const Value& input, const Value& src,
                                            const Scatter& scatter,
                                            const CallOptions& options) const {
  Computation<v1::ScatterReduceRequest, v1::ScatterReduceResponse> call(options);
  v1::ScatterReduceRequest& message = call.message();
  TDREDUCE_RETURN_IF_ERROR(call.Write(input, *message.mutable_input()));
  TDREDUCE_RETURN_IF_ERROR(call.Write(src, *message.mutable_src(), "src"));
  TDREDUCE_RETURN_IF_ERROR(call.WriteIndex(scatter.index));
  message.mutable_index_shape()->Add(scatter.index_shape.begin(), scatter.index_shape.end());
  message.set_dim(scatter.dim);
  message.set_op(codec::ToProto(scatter.op));
  message.set_exclude_self(scatter.exclude_self);
  return call.Send(*transport_, "ScatterReduce", 1);
}

absl::StatusOr<Capabilities> Client::GetCapabilities() const {
  codec::Envelope<v1::GetCapabilitiesRequest> request;
  codec::Envelope<v1::GetCapabilitiesResponse> response;
  ReplyMemory memory;
  TDREDUCE_RETURN_IF_ERROR(
      Exchange(*transport_, "GetCapabilities", request, std::nullopt, memory, response));
  return ReadCapabilities(response.message);
}

}  // namespace sdk
}  // namespace tdreduce
