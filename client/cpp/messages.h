#pragma once

#include "client/cpp/reply_memory.h"
#include "client/cpp/remote/transport.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"
#include "proto/codec/decode.h"
#include "proto/codec/enums.h"
#include "proto/codec/partials.h"
#include "proto/codec/reductions.h"
#include "proto/codec/values.h"
#include "tdreduce/v1/service.pb.h"

// Between the SDK's types and the messages of the service.
namespace tdreduce {
inline namespace sdk {

inline void WriteOptions(const CallOptions& options, v1::CallOptions& proto) {
  proto.set_device(codec::ToProto(options.device));
  proto.set_validate_only(options.validate_only);
}

// Checks `value` first. `field` names any but the main input in errors.
inline absl::Status WriteInput(const Value& value, const CallOptions& options, v1::Value& proto,
                               codec::Payloads& payloads, const char* field = nullptr) {
  if (const absl::Status status = ValidateValue(value); !status.ok()) {
    return field != nullptr ? Within(field, status) : status;
  }
  if (options.validate_only) {
    Value layout = value;
    ForEachLeaf(layout, [](Tensor& tensor) { tensor.data = nullptr; });
    codec::WriteValue(layout, codec::Form::kBytes, proto, payloads);
  } else {
    codec::WriteValue(value, codec::Form::kBytes, proto, payloads);
  }
  return absl::OkStatus();
}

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

// Keeps a fault in the reply from reading like one in the caller's input.
inline absl::Status BadReply(const Transport& transport, const absl::Status& error) {
  return absl::InternalError(
      absl::StrCat("cannot read the reply from ", transport.address(), ": ", error.message()));
}

template <class Response>
absl::Status DecodeReply(const Transport& transport, const codec::ReceivedBytes& received,
                         ReplyMemory& memory, codec::Envelope<Response>& response) {
  const auto allocate = [&](int64_t bytes) { return memory(bytes); };
  const absl::Status status =
      codec::Decode(received.slices(), {.allow_unknown = true}, allocate, response);
  return status.ok() ? status : BadReply(transport, status);
}

inline Metrics ReadMetrics(const v1::Metrics& proto) {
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

inline Capabilities ReadCapabilities(const v1::GetCapabilitiesResponse& proto) {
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

}  // namespace sdk
}  // namespace tdreduce
