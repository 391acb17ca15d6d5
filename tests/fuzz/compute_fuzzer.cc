// The Compute call with tiny tiles and messages, against a peer that may change its elements or
// break the protocol. An honest peer must get the bits that the core gives for the same data in
// memory.
#include <cstring>
#include <functional>

#include "engine/core/call.h"
#include "engine/core/merge.h"
#include "engine/core/stream.h"
#include "engine/support/status.h"
#include "proto/codec/enums.h"
#include "proto/codec/graph.h"
#include "proto/codec/partials.h"
#include "proto/codec/reductions.h"
#include "server/handlers/compute.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/graph_composer.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/peer.h"
#include "tests/fuzz/requests.h"

namespace tdreduce::fuzz {
namespace {

using Message = codec::Envelope<v1::ComputeRequest>;

// What a peer sends, and the same call made on memory.
struct Conversation {
  std::deque<Peer::Step> steps;
  std::function<absl::StatusOr<core::Outcome>(core::Context&)> in_memory;
};

template <class Proto>
std::string Serialize(const codec::Envelope<Proto>& envelope) {
  const absl::StatusOr<codec::Encoded> encoded = codec::Encode(envelope);
  RequireOk(encoded.status());
  std::string bytes;
  for (const std::string_view slice : encoded->slices) bytes += slice;
  return bytes;
}

template <class Proto>
void WriteReductions(const std::vector<Reduction>& reductions, Proto& proto) {
  for (const Reduction& each : reductions) codec::WriteReduction(each, *proto.add_reductions());
}

// Writes a request into a message, with the elements of only some of its tensors.
class RequestWriter {
 public:
  RequestWriter(core::Request request, Composer& composer) : request_(std::move(request)) {
    core::ForEachTensor(request_, [&](Tensor& tensor) {
      step_.tensors.push_back(tensor);
      if (!composer.OneIn(4)) tensor.data = nullptr;
      step_.awaits_input_read |= tensor.data == nullptr && tensor.elements() > 0;
    });
  }

  Peer::Step AsRequest() {
    std::visit([&](const auto& kind) { WriteRequest(kind); }, request_);
    return {Serialize(message_), step_.tensors, /*awaits_input_read=*/true};
  }

  Peer::Step AsChunk() {
    WriteInput(std::get<core::ReduceRequest>(request_), *message_.message.mutable_chunk());
    step_.message = Serialize(message_);
    return step_;
  }

 private:
  void Write(const Value& value, v1::Value* proto) {
    codec::WriteValue(value, codec::Form::kBytes, *proto, message_.payloads);
  }
  void Write(const Tensor& tensor, v1::Tensor* proto) {
    codec::WriteTensor(tensor, codec::Form::kBytes, *proto, message_.payloads);
  }

  template <class Proto>
  void WriteInput(const core::ReduceRequest& request, Proto& proto) {
    Write(request.input, proto.mutable_input());
    if (request.weighting.mask) Write(*request.weighting.mask, proto.mutable_mask());
    if (request.weighting.weights) Write(*request.weighting.weights, proto.mutable_weights());
    if constexpr (requires { proto.mutable_reset(); }) {
      if (request.weighting.reset) Write(*request.weighting.reset, proto.mutable_reset());
    }
    if constexpr (requires { proto.reductions(); }) {
      WriteReductions(request.reductions, proto);
      proto.set_return_partial(request.return_partial);
    }
  }

  void WriteRequest(const core::ReduceRequest& request) {
    if (!request.segments) return WriteInput(request, *message_.message.mutable_reduce());
    v1::SegmentReduceRequest& proto = *message_.message.mutable_segment_reduce();
    WriteInput(request, proto);
    Write(request.segments->index, proto.mutable_index());
    if (request.segments->num_segments) proto.set_num_segments(*request.segments->num_segments);
    proto.set_index_kind(codec::ToProto(request.segments->index_kind));
    codec::WriteAxes(request.segments->axis, *proto.mutable_axis());
  }

  void WriteRequest(const core::ScatterRequest& request) {
    v1::ScatterReduceRequest& proto = *message_.message.mutable_scatter_reduce();
    const Scatter& scatter = request.scatter;
    Write(request.input, proto.mutable_input());
    Write(scatter.index, proto.mutable_index());
    Write(request.src, proto.mutable_src());
    proto.set_op(codec::ToProto(scatter.op));
    proto.set_dim(scatter.dim);
    proto.mutable_index_shape()->Add(scatter.index_shape.begin(), scatter.index_shape.end());
    proto.set_exclude_self(scatter.exclude_self);
  }

  void WriteRequest(const Graph& graph) {
    v1::EvaluateRequest& proto = *message_.message.mutable_evaluate();
    for (const auto& [name, value] : graph.inputs) {
      v1::NamedInput& input = *proto.add_inputs();
      input.set_name(name);
      Write(value, input.mutable_value());
    }
    for (const Node& node : graph.nodes) codec::WriteNode(node, *proto.add_nodes());
    for (const std::string& name : graph.outputs) proto.add_outputs(name);
    if (graph.backward) codec::WriteBackward(*graph.backward, *proto.mutable_backward());
  }

  core::Request request_;
  Message message_;
  Peer::Step step_;
};

Conversation OfRequest(core::Request request, Composer& composer) {
  if (auto* reduce = std::get_if<core::ReduceRequest>(&request)) {
    reduce->return_partial = composer.OneIn(6);
  }
  return {{RequestWriter(request, composer).AsRequest()}, [=](core::Context& context) {
            return core::Compute(request, nullptr, nullptr, context);
          }};
}

Conversation OfStream(Composer& composer) {
  const std::vector<core::ReduceRequest> chunks = ComposePieces(0, /*segments=*/false, composer);
  const bool return_partial = composer.OneIn(6);
  Message message;
  WriteReductions(chunks.front().reductions, *message.message.mutable_stream());
  message.message.mutable_stream()->set_return_partial(return_partial);
  Conversation conversation{{{Serialize(message)}}};
  for (const core::ReduceRequest& chunk : chunks) {
    conversation.steps.push_back(RequestWriter(chunk, composer).AsChunk());
  }
  message.message.mutable_end();
  conversation.steps.push_back({Serialize(message)});
  conversation.in_memory = [=](core::Context& context) -> absl::StatusOr<core::Outcome> {
    TDREDUCE_ASSIGN_OR_RETURN(
        const std::unique_ptr<core::StreamReducer> stream,
        core::StreamReducer::Make(chunks.front().reductions, return_partial, context));
    for (const core::ReduceRequest& chunk : chunks) {
      TDREDUCE_RETURN_IF_ERROR(stream->Add(chunk.input, chunk.weighting, nullptr));
    }
    return stream->Finish(nullptr);
  };
  return conversation;
}

// A merge of the partials of some pieces. Their elements lie in `memory`, which must outlive it.
Conversation OfMerge(Composer& composer, Host& memory) {
  const int dim = composer.Below(2);
  const bool segments = composer.OneIn(4);
  const int64_t stated_dim = segments ? 0 : dim;
  Message message;
  message.message.mutable_merge()->mutable_request()->set_dim(stated_dim);
  Peer::Step step{.awaits_input_read = true};
  std::vector<Partial> partials;
  for (const core::ReduceRequest& piece : ComposePieces(dim, segments, composer)) {
    if (!composer.has_elements()) break;
    core::Context context = memory.MakeContext({}, /*validate_only=*/false);
    const absl::StatusOr<core::Outcome> outcome = core::Compute(piece, nullptr, nullptr, context);
    if (!outcome.ok()) continue;
    codec::Envelope<v1::Partial> proto;
    codec::WritePartial(*outcome->partial, codec::Form::kBytes, proto.message, proto.payloads);
    if (composer.OneIn(2)) proto.message.clear_checksum();
    const std::string bytes = Serialize(proto);
    const absl::StatusOr<std::byte*> copy = memory.Allocate(std::ssize(bytes), Lifetime::kCall);
    if (!copy.ok()) break;
    partials.push_back(*outcome->partial);
    step.tensors.push_back(
        {DType::kUInt8, {std::ssize(bytes)}, std::memcpy(*copy, bytes.data(), bytes.size())});
    message.message.mutable_merge()->add_partial_sizes(std::ssize(bytes));
  }
  step.message = Serialize(message);
  return {{step}, [=](core::Context& context) -> absl::StatusOr<core::Outcome> {
            core::Merger merger(stated_dim, {}, /*return_partial=*/false, context);
            for (const Partial& partial : partials) TDREDUCE_RETURN_IF_ERROR(merger.Add(partial));
            return merger.Finish(nullptr);
          }};
}

Conversation Compose(Composer& composer, Host& memory) {
  switch (composer.Below(6)) {
    case 0:
      return OfRequest(ComposeReduce(composer), composer);
    case 1:
      return OfRequest(ComposeSegmentReduce(composer), composer);
    case 2:
      return OfRequest(ComposeScatter(composer), composer);
    case 3:
      return OfRequest(ComposeGraph(composer), composer);
    case 4:
      return OfStream(composer);
    default:
      return OfMerge(composer, memory);
  }
}

void RequireSame(const core::Outcome& expected, const Peer& peer, const v1::Summary& summary) {
  std::vector<std::string> leaves;
  for (const Result& result : expected.results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) {
      leaves.emplace_back(std::string_view(static_cast<const char*>(leaf.data), leaf.bytes()));
    });
  }
  TDREDUCE_REQUIRE(leaves == peer.Results());
  TDREDUCE_REQUIRE(summary.has_partial() == expected.partial.has_value());
  if (!expected.partial) return;
  codec::Envelope<v1::Partial> proto;
  codec::WritePartial(*expected.partial, codec::Form::kBytes, proto.message, proto.payloads);
  TDREDUCE_REQUIRE(Serialize(proto) == summary.partial().SerializeAsString());
}

}  // namespace

std::vector<std::string> Seeds() { return ComposerSeeds(600); }

void TryInput(std::string_view bytes) {
  Composer composer(bytes);
  const auto manner =
      composer.Pick({Peer::Manner::kHonest, Peer::Manner::kChanging, Peer::Manner::kFaulty});
  const server::CallLimits limits{composer.Pick({1 << 20, 3000}), Host::kMaxMemoryBytes,
                                  ComposeTiling(composer)};
  // The peer's choices have bytes of their own, so that they do not shift the request's.
  const std::string reversed(bytes.rbegin(), bytes.rend());
  Composer choices(reversed);
  Host memory;
  const Conversation conversation = Compose(composer, memory);
  Peer peer(conversation.steps, manner, limits.max_message_bytes, choices);

  static cpu::Workers copiers(1);
  Host host;
  server::CallRecord record;
  server::Stopwatch stopwatch;
  server::Call call{Host::engine(), limits, host.cancellation(), host, copiers, record, stopwatch};
  const absl::StatusOr<codec::Encoded> last = server::Compute(call, peer);
  v1::ComputeResponse response;
  if (last.ok()) {
    TDREDUCE_REQUIRE(!peer.has_offended());
    host.EndPiece();
    std::string serialized;
    for (const std::string_view slice : last->slices) serialized += slice;
    TDREDUCE_REQUIRE(response.ParseFromString(serialized) && response.has_summary());
    peer.Results();  // Fails unless every element of the results has come.
  } else {
    RequireClearRefusal(last.status());
  }
  if (manner != Peer::Manner::kHonest || !composer.has_elements()) return;

  Host own;
  core::Context context = own.MakeContext(limits.tiling, /*validate_only=*/false);
  const absl::StatusOr<core::Outcome> expected = conversation.in_memory(context);
  if (absl::IsResourceExhausted(expected.status()) || absl::IsResourceExhausted(last.status()))
    return;
  if (expected.ok()) RequireOk(last.status());
  if (!last.ok()) return;
  RequireOk(expected.status());
  RequireSame(*expected, peer, response.summary());
}

}  // namespace tdreduce::fuzz
