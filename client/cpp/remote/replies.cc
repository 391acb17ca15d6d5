#include "client/cpp/remote/replies.h"

#include <iterator>
#include <memory>
#include <utility>

#include "engine/support/status.h"
#include "proto/codec/enums.h"
#include "proto/codec/partials.h"

namespace tdreduce {
inline namespace sdk {

absl::Status BadReply(const Transport& transport, const absl::Status& error) {
  if (!absl::IsInvalidArgument(error)) return error;
  return absl::InternalError(
      absl::StrCat("cannot read the reply from ", transport.address(), ": ", error.message()));
}

absl::StatusOr<std::vector<Result>> ReadResults(const ResultMessages& results,
                                                const ResultMessages& gradients,
                                                const ReplyForm& form, codec::ValueReader& reader) {
  if (results.size() != form.results) {
    return Invalid(results.size(), " results; expected ", form.results);
  }
  if (gradients.size() != form.gradients) {
    return Invalid(gradients.size(), " gradients; expected ", form.gradients);
  }
  std::vector<Result> all;
  for (const ResultMessages* messages : {&results, &gradients}) {
    for (const v1::Result& result : *messages) {
      TDREDUCE_ASSIGN_OR_RETURN(Value value, reader.Read(result.value()));
      all.push_back({result.name(), std::move(value)});
    }
  }
  return all;
}

void SetResults(std::vector<Result> results, const ReplyForm& form, Reply& reply) {
  std::move(results.begin() + form.results, results.end(), std::back_inserter(reply.gradients));
  results.resize(form.results);
  reply.results = std::move(results);
}

absl::Status SetPartial(const v1::Partial& proto, codec::ValueReader& reader, Reply& reply) {
  TDREDUCE_ASSIGN_OR_RETURN(Partial partial, codec::ReadPartial(proto, reader));
  reply.partial = {std::move(partial), reply.memory};
  return absl::OkStatus();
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
          .compute_seconds = proto.compute_seconds(),
          .read_bytes = proto.read_bytes(),
          .read_seconds = proto.read_seconds()};
}

absl::StatusOr<Reply> ReadUnaryReply(codec::Slices bytes, const ReplyForm& form) {
  // One type reads the replies of all three RPCs.
  using Response = v1::ReduceResponse;
  static_assert(+Response::kResultsFieldNumber == v1::SegmentReduceResponse::kResultsFieldNumber &&
                +Response::kResultsFieldNumber == v1::ScatterReduceResponse::kResultsFieldNumber &&
                +Response::kMetricsFieldNumber == v1::SegmentReduceResponse::kMetricsFieldNumber &&
                +Response::kMetricsFieldNumber == v1::ScatterReduceResponse::kMetricsFieldNumber);
  const auto memory = std::make_shared<BlockMemory>();
  codec::Envelope<Response> response;
  TDREDUCE_RETURN_IF_ERROR(DecodeReply(bytes, *memory, response));
  const auto allocate = [&](int64_t size) { return (*memory)(size); };
  codec::ValueReader reader(response.payloads, allocate, form.validate_only);
  Reply reply{.metrics = ReadMetrics(response.message.metrics()), .memory = memory};
  TDREDUCE_ASSIGN_OR_RETURN(reply.results,
                            ReadResults(response.message.results(), {}, form, reader));
  return reply;
}

absl::StatusOr<Capabilities> ReadCapabilities(codec::Slices bytes) {
  codec::Envelope<v1::GetCapabilitiesResponse> response;
  BlockMemory memory;
  TDREDUCE_RETURN_IF_ERROR(DecodeReply(bytes, memory, response));
  const v1::GetCapabilitiesResponse& proto = response.message;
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
                                       .max_nodes = limits.max_nodes()},
                            .has_data_root = proto.has_data_root()};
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
