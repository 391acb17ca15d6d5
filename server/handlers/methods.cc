#include "server/handlers/methods.h"

#include <string>
#include <utility>
#include <vector>

#include "engine/tensor/limits.h"
#include "proto/codec/enums.h"
#include "server/handlers/computation.h"
#include "server/handlers/compute.h"
#include "server/handlers/inspect_files.h"
#include "server/handlers/merge.h"
#include "server/handlers/stream.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {
namespace {

using codec::Envelope;

// A request that has all its elements, and whose results go in one reply.
template <class Request, class Response>
absl::Status ComputeWhole(Call& call, const Envelope<Request>& request,
                          Envelope<Response>& response) {
  Computation computation(call, request.message.options());
  TDREDUCE_ASSIGN_OR_RETURN(core::Request whole,
                            computation.Read(request.message, request.payloads));
  Computation::Layouts* layouts = nullptr;
  if constexpr (requires { response.message.layouts(); })
    layouts = response.message.mutable_layouts();
  TDREDUCE_ASSIGN_OR_RETURN(const core::Outcome outcome,
                            computation.Run(std::move(whole), layouts));
  return computation.Answer(outcome, response.message, response.payloads);
}

absl::Status GetCapabilities(Call& call, const Envelope<v1::GetCapabilitiesRequest>& /*request*/,
                             Envelope<v1::GetCapabilitiesResponse>& response) {
  v1::GetCapabilitiesResponse& reply = response.message;
  reply.set_version(TDREDUCE_VERSION);
  for (const DeviceInfo& info : call.engine.Describe()) {
    v1::DeviceInfo& device = *reply.add_devices();
    device.set_device(codec::ToProto(info.device));
    device.set_name(info.name);
    device.set_healthy(info.health.ok());
    device.set_problem(std::string(info.health.message()));
    device.set_threads(info.threads);
    device.set_memory_bytes(info.memory_bytes);
  }
  for (const Op op : kAllOps) reply.add_ops(codec::ToProto(op));
  for (const DType dtype : kAllDTypes) reply.add_dtypes(codec::ToProto(dtype));
  reply.set_has_data_root(call.volume != nullptr);
  v1::Limits& limits = *reply.mutable_limits();
  limits.set_max_message_bytes(call.limits.max_message_bytes);
  limits.set_max_memory_bytes(call.limits.max_memory_bytes);
  limits.set_max_entries(kMaxEntries);
  limits.set_max_result_entries(kMaxResultEntries);
  limits.set_max_depth(kMaxDepth);
  limits.set_max_rank(kMaxRank);
  limits.set_max_key_bytes(kMaxKeyBytes);
  limits.set_max_reductions(kMaxReductions);
  limits.set_max_quantiles(kMaxQuantiles);
  limits.set_max_nodes(kMaxNodes);
  return absl::OkStatus();
}

}  // namespace

std::vector<Method> Methods() {
  return {Unary("Reduce", ComputeWhole<v1::ReduceRequest, v1::ReduceResponse>),
          Unary("SegmentReduce", ComputeWhole<v1::SegmentReduceRequest, v1::SegmentReduceResponse>),
          Unary("ScatterReduce", ComputeWhole<v1::ScatterReduceRequest, v1::ScatterReduceResponse>),
          Unary("Evaluate", ComputeWhole<v1::EvaluateRequest, v1::EvaluateResponse>),
          Unary("MergePartials", MergePartials),
          {"ReduceStream", MethodKind::kClientStream, ReduceStream},
          {"Compute", MethodKind::kBidiStream, Compute},
          Unary("InspectFiles", InspectFiles),
          Unary("GetCapabilities", GetCapabilities)};
}

}  // namespace tdreduce::server
