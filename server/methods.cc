#include "server/methods.h"

#include <string>
#include <utility>

#include "engine/plan/plan.h"
#include "engine/tensor/limits.h"
#include "proto/codec/enums.h"
#include "proto/codec/reductions.h"
#include "server/computation.h"
#include "server/planning_cost.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {
namespace {

using codec::Envelope;

absl::Status Reduce(Call& call, const Envelope<v1::ReduceRequest>& request,
                    Envelope<v1::ReduceResponse>& response) {
  Computation computation(call, request);
  TDREDUCE_ASSIGN_OR_RETURN(const Value input, computation.Read(request.message.input()));
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Reduction> reductions,
                            codec::ReadReductions(request.message.reductions()));
  const int64_t planning_bytes = PlanningBytes(input, reductions);
  if (planning_bytes > call.limits.max_memory_bytes) {
    return TooLarge("planning ", reductions.size(), " reductions over this many entries needs ",
                    planning_bytes, " bytes of memory; the limit is ",
                    call.limits.max_memory_bytes);
  }
  TDREDUCE_RETURN_IF_ERROR(call.memory.Reserve(planning_bytes, Until::kHandled, call.cancellation));
  TDREDUCE_ASSIGN_OR_RETURN(Plan plan, PlanReduce(input, reductions));
  std::vector<Op> ops;
  ops.reserve(reductions.size());
  for (const Reduction& reduction : reductions) ops.push_back(reduction.op);
  return computation.Run(plan, std::move(ops), response);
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
  v1::Limits& limits = *reply.mutable_limits();
  limits.set_max_message_bytes(call.limits.max_message_bytes);
  limits.set_max_memory_bytes(call.limits.max_memory_bytes);
  limits.set_max_entries(kMaxEntries);
  limits.set_max_result_entries(kMaxResultEntries);
  limits.set_max_depth(kMaxDepth);
  limits.set_max_rank(kMaxRank);
  limits.set_max_key_bytes(kMaxKeyBytes);
  limits.set_max_reductions(kMaxReductions);
  return absl::OkStatus();
}

}  // namespace

std::vector<UnaryMethod> UnaryMethods() {
  return {Unary("Reduce", Reduce), Unary("GetCapabilities", GetCapabilities)};
}

}  // namespace tdreduce::server
