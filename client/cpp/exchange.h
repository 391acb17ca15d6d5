#pragma once

#include "client/cpp/reply_memory.h"
#include "client/cpp/transport.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"
#include "proto/codec/decode.h"
#include "proto/codec/encode.h"
#include "proto/codec/enums.h"
#include "proto/codec/values.h"
#include "tdreduce/v1/service.pb.h"

// What all RPCs do to write a request, send it and read the reply.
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

template <class Request, class Response>
absl::Status Exchange(const Transport& transport, const char* method,
                      const codec::Envelope<Request>& request, const Deadline& deadline,
                      ReplyMemory& memory, codec::Envelope<Response>& response) {
  TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, codec::Encode(request));
  TDREDUCE_ASSIGN_OR_RETURN(const codec::ReceivedBytes received,
                            transport.Call(method, std::move(encoded), deadline));
  return DecodeReply(transport, received, memory, response);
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

}  // namespace sdk
}  // namespace tdreduce
