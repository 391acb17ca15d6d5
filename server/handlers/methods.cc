#include "server/handlers/methods.h"

#include <bit>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/evaluate.h"
#include "engine/partial/fold.h"
#include "engine/partial/merge.h"
#include "engine/plan/alignment.h"
#include "engine/plan/plan.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "proto/codec/enums.h"
#include "proto/codec/graph.h"
#include "proto/codec/reductions.h"
#include "server/handlers/accumulation.h"
#include "server/handlers/computation.h"
#include "server/handlers/reduce_stream.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {
namespace {

using codec::Envelope;

template <class Response>
absl::Status AnswerWithPartial(Call& call, Computation& computation, const Value& input,
                               const std::vector<Reduction>& reductions, const Weighting& weighting,
                               const Segments* segments, Envelope<Response>& response) {
  Accumulation accumulation(call, computation);
  TDREDUCE_ASSIGN_OR_RETURN(const Accumulator accumulator,
                            Accumulate(input, reductions, weighting, segments, accumulation));
  accumulation.CountInput(input, weighting);
  if (segments != nullptr) accumulation.CountInput(segments->index);
  return accumulation.Answer(accumulator, /*return_partial=*/true, response);
}

// After `validate_only` a client may cut the input, and must then cut a mask and weights where they
// lie. One that does not ask where that is takes it to be the last dims.
template <class Response>
absl::Status ReportLayouts(const v1::CallOptions& options, const Value& input,
                           const Weighting& weighting, const OperandUse& use, Response& response) {
  if (!options.validate_only()) return absl::OkStatus();
  InputTree tree(input);
  TDREDUCE_ASSIGN_OR_RETURN(const Alignments alignments, AlignWeighting(tree, weighting, use));
  for (int32_t node = 0; node < tree.size(); ++node) {
    v1::LeafLayout layout;
    for (const OperandRole role : {OperandRole::kMask, OperandRole::kWeights}) {
      const std::optional<Alignment>& alignment = alignments.at(static_cast<size_t>(role));
      if (!alignment) continue;
      if (!options.return_layouts() && alignment->DiffersFromBroadcasting(node)) {
        return Invalid(NameOf(role), ": on ", tree.Describe(node), " it does not lie along the ",
                       "last dims, so validate_only needs return_layouts, which clients set from ",
                       "0.2.0 on; or give it dims of size 1 to fill its rank");
      }
      for (DimSet dims : alignment->layouts(node)) {
        v1::Dims& list = role == OperandRole::kMask ? *layout.add_mask() : *layout.add_weights();
        for (; dims != 0; dims &= dims - 1) list.add_values(std::countr_zero(dims));
      }
    }
    if (!options.return_layouts() || layout.mask_size() + layout.weights_size() == 0) continue;
    layout.set_leaf(tree[node].leaf);
    *response.add_layouts() = std::move(layout);
  }
  return absl::OkStatus();
}

absl::Status Reduce(Call& call, const Envelope<v1::ReduceRequest>& request,
                    Envelope<v1::ReduceResponse>& response) {
  Computation computation(call, request);
  TDREDUCE_ASSIGN_OR_RETURN(const Value input, computation.Read(request.message.input()));
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Reduction> reductions,
                            codec::ReadReductions(request.message.reductions()));
  TDREDUCE_ASSIGN_OR_RETURN(const Weighting weighting, computation.ReadWeighting(request.message));
  TDREDUCE_ASSIGN_OR_RETURN(const Reserve reserve, computation.StartPlanning(reductions));
  if (request.message.return_partial()) {
    TDREDUCE_RETURN_IF_ERROR(
        AnswerWithPartial(call, computation, input, reductions, weighting, nullptr, response));
  } else {
    TDREDUCE_ASSIGN_OR_RETURN(Plan plan, PlanReduce(input, reductions, weighting, reserve));
    TDREDUCE_RETURN_IF_ERROR(computation.Run(plan, response));
  }
  return ReportLayouts(computation.options(), input, weighting, {reductions}, response.message);
}

absl::Status SegmentReduce(Call& call, const Envelope<v1::SegmentReduceRequest>& request,
                           Envelope<v1::SegmentReduceResponse>& response) {
  const v1::SegmentReduceRequest& message = request.message;
  Computation computation(call, request);
  TDREDUCE_ASSIGN_OR_RETURN(const Value input, computation.Read(message.input()));
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Reduction> reductions,
                            codec::ReadReductions(message.reductions()));
  TDREDUCE_ASSIGN_OR_RETURN(const Weighting weighting, computation.ReadWeighting(message));
  if (!message.has_index()) return Invalid("the request has no index");
  Segments segments;
  TDREDUCE_ASSIGN_OR_RETURN(segments.index, computation.ReadIndex(message.index()));
  if (message.has_num_segments()) segments.num_segments = message.num_segments();
  segments.axis = codec::ReadAxes(message.axis(), segments.axis);
  TDREDUCE_ASSIGN_OR_RETURN(const Reserve reserve, computation.StartPlanning(reductions));
  if (message.return_partial()) {
    TDREDUCE_RETURN_IF_ERROR(
        AnswerWithPartial(call, computation, input, reductions, weighting, &segments, response));
  } else {
    TDREDUCE_ASSIGN_OR_RETURN(Plan plan,
                              PlanSegmentReduce(input, segments, reductions, weighting, reserve));
    TDREDUCE_RETURN_IF_ERROR(computation.Run(plan, response));
  }
  return ReportLayouts(computation.options(), input, weighting, {reductions, &segments.axis},
                       response.message);
}

absl::Status ScatterReduce(Call& call, const Envelope<v1::ScatterReduceRequest>& request,
                           Envelope<v1::ScatterReduceResponse>& response) {
  const v1::ScatterReduceRequest& message = request.message;
  Computation computation(call, request);
  TDREDUCE_ASSIGN_OR_RETURN(const Value input, computation.Read(message.input()));
  TDREDUCE_ASSIGN_OR_RETURN(const Value src, computation.Read(message.src(), "src"));
  if (!message.has_index()) return Invalid("the request has no index");
  Scatter scatter{.dim = message.dim(),
                  .index_shape = Shape(message.index_shape().begin(), message.index_shape().end()),
                  .op = codec::FromProto(message.op()).value_or(Op::kSum),
                  .exclude_self = message.exclude_self()};
  TDREDUCE_ASSIGN_OR_RETURN(scatter.index, computation.ReadIndex(message.index()));
  const Reduction reduction{scatter.op};
  TDREDUCE_ASSIGN_OR_RETURN(const Reserve reserve, computation.StartPlanning({&reduction, 1}));
  TDREDUCE_ASSIGN_OR_RETURN(Plan plan, PlanScatterReduce(input, src, scatter, reserve));
  return computation.Run(plan, response);
}

// Only their ops are set.
std::vector<Reduction> ReductionsIn(const Graph& graph) {
  std::vector<Reduction> reductions;
  const auto add = [&](const auto& node) {
    if constexpr (requires { node.reduction; }) reductions.push_back({node.reduction.op});
    if constexpr (requires { node.op; }) reductions.push_back({node.op});
  };
  for (const Node& node : graph.nodes) std::visit(add, node.kind);
  return reductions;
}

absl::Status Evaluate(Call& call, const Envelope<v1::EvaluateRequest>& request,
                      Envelope<v1::EvaluateResponse>& response) {
  const v1::EvaluateRequest& message = request.message;
  Computation computation(call, request);
  Graph graph{.outputs = {message.outputs().begin(), message.outputs().end()}};
  for (const v1::NamedInput& input : message.inputs()) {
    TDREDUCE_ASSIGN_OR_RETURN(Value value,
                              computation.Read(input.value(), "input " + Quote(input.name())));
    graph.inputs.push_back({input.name(), std::move(value)});
  }
  TDREDUCE_ASSIGN_OR_RETURN(graph.nodes, codec::ReadNodes(message.nodes()));
  if (message.has_backward()) graph.backward = codec::ReadBackward(message.backward());
  TDREDUCE_ASSIGN_OR_RETURN(const Reserve reserve, computation.StartPlanning(ReductionsIn(graph)));
  TDREDUCE_ASSIGN_OR_RETURN(Plan plan, PlanEvaluate(graph, reserve));
  return computation.Run(plan, response, [&](size_t result) {
    return result < graph.outputs.size() ? response.message.add_results()
                                         : response.message.add_gradients();
  });
}

absl::Status MergePartials(Call& call, const Envelope<v1::MergePartialsRequest>& request,
                           Envelope<v1::MergePartialsResponse>& response) {
  const v1::MergePartialsRequest& message = request.message;
  Computation computation(call, request);
  Accumulation accumulation(call, computation);
  std::vector<Partial> partials;
  for (const v1::Partial& proto : message.partials()) {
    absl::StatusOr<Partial> partial = computation.ReadPartial(proto);
    if (!partial.ok()) {
      return Within(absl::StrCat("partials[", partials.size(), "]"), partial.status());
    }
    accumulation.CountInput(partials.emplace_back(*std::move(partial)));
  }
  call.record.decode_seconds += call.stopwatch.Lap();
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<Reduction> reductions,
                            codec::ReadReductions(message.reductions()));
  TDREDUCE_ASSIGN_OR_RETURN(
      const Accumulator accumulator,
      tdreduce::MergePartials(partials, message.dim(), accumulation, std::move(reductions)));
  return accumulation.Answer(accumulator, message.return_partial(), response);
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
  limits.set_max_quantiles(kMaxQuantiles);
  limits.set_max_nodes(kMaxNodes);
  return absl::OkStatus();
}

}  // namespace

std::vector<Method> Methods() {
  return {Unary("Reduce", Reduce),
          Unary("SegmentReduce", SegmentReduce),
          Unary("ScatterReduce", ScatterReduce),
          Unary("Evaluate", Evaluate),
          Unary("MergePartials", MergePartials),
          {kReduceStream, MethodKind::kClientStream, ReduceStream},
          Unary("GetCapabilities", GetCapabilities)};
}

}  // namespace tdreduce::server
