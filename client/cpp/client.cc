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
                                       .max_reductions = limits.max_reductions()}};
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
  if (options.tls && options.tls->cert.empty() != options.tls->key.empty()) {
    return Invalid("a TLS certificate and its key must be given together");
  }
  return Client(std::make_shared<Transport>(address, options));
}

absl::StatusOr<Reply> Client::Reduce(const Value& input, const std::vector<Reduction>& reductions,
                                     const CallOptions& options) const {
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(input));
  codec::Envelope<v1::ReduceRequest> request;
  const auto write_input = [&](const Value& value) {
    codec::WriteValue(value, codec::Form::kBytes, *request.message.mutable_input(),
                      request.payloads);
  };
  options.validate_only ? write_input(WithoutElements(input)) : write_input(input);
  for (const Reduction& reduction : reductions) {
    codec::WriteReduction(reduction, *request.message.add_reductions());
  }
  request.message.mutable_options()->set_device(codec::ToProto(options.device));
  request.message.mutable_options()->set_validate_only(options.validate_only);

  const auto memory = std::make_shared<ReplyMemory>();
  codec::Envelope<v1::ReduceResponse> response;
  TDREDUCE_RETURN_IF_ERROR(
      Exchange(*transport_, "Reduce", request, options.timeout, *memory, response));
  if (response.message.results_size() != std::ssize(reductions)) {
    return BadReply(*transport_, Invalid(response.message.results_size(), " results for ",
                                         reductions.size(), " reductions"));
  }

  Reply reply{.metrics = ReadMetrics(response.message.metrics()), .memory = memory};
  const auto allocate = [&](int64_t bytes) { return (*memory)(bytes); };
  codec::ValueReader reader(response.payloads, allocate, options.validate_only);
  for (const v1::Result& result : response.message.results()) {
    absl::StatusOr<Value> value = reader.Read(result.value());
    if (!value.ok()) return BadReply(*transport_, value.status());
    reply.results.push_back({result.name(), *std::move(value)});
  }
  return reply;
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
