#include "client/cpp/remote/requests.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "client/cpp/block_memory.h"
#include "client/cpp/remote/request_checks.h"
#include "client/cpp/remote/server_paths.h"
#include "engine/core/request_checks.h"
#include "engine/support/status.h"
#include "proto/codec/enums.h"
#include "proto/codec/graph.h"
#include "proto/codec/reductions.h"
#include "proto/codec/values.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce {
inline namespace sdk {
namespace {

using codec::Form;
using ComputeEnvelope = codec::Envelope<v1::ComputeRequest>;

void WriteOptions(const CallOptions& options, v1::CallOptions& proto) {
  proto.set_device(codec::ToProto(options.device));
  proto.set_validate_only(options.validate_only);
}

// `Message` has the fields input, mask and weights. core::CheckTensors refuses a reset for one
// that has no such field.
template <class Message>
void WriteWeighted(const core::ReduceRequest& request, Message& message,
                   codec::Payloads& payloads) {
  codec::WriteValue(request.input, Form::kBytes, *message.mutable_input(), payloads);
  const auto& [mask, weights, reset] = request.weighting;
  if (mask) codec::WriteValue(*mask, Form::kBytes, *message.mutable_mask(), payloads);
  if (weights) codec::WriteValue(*weights, Form::kBytes, *message.mutable_weights(), payloads);
  if constexpr (requires { message.mutable_reset(); }) {
    if (reset) codec::WriteValue(*reset, Form::kBytes, *message.mutable_reset(), payloads);
  }
}

template <class Message>
void WriteReductions(const std::vector<Reduction>& reductions, const CallOptions& options,
                     Message& message) {
  for (const Reduction& reduction : reductions) {
    codec::WriteReduction(reduction, *message.add_reductions());
  }
  WriteOptions(options, *message.mutable_options());
  message.set_return_partial(options.return_partial);
}

// The part of a ComputeRequest that is the request of a unary RPC.
struct UnaryRequest {
  const char* method;
  const google::protobuf::Message& message;
};

UnaryRequest WriteInto(const core::ReduceRequest& request, const CallOptions& options,
                       ComputeEnvelope& envelope) {
  const auto write = [&](auto& message) {
    WriteWeighted(request, message, envelope.payloads);
    WriteReductions(request.reductions, options, message);
    // Without this, `validate_only` refuses masks and weights that do not lie along the last dims.
    message.mutable_options()->set_return_layouts(options.validate_only &&
                                                  (message.has_mask() || message.has_weights()));
  };
  if (!request.segments) {
    write(*envelope.message.mutable_reduce());
    return {"Reduce", envelope.message.reduce()};
  }
  v1::SegmentReduceRequest& message = *envelope.message.mutable_segment_reduce();
  write(message);
  const Segments& segments = *request.segments;
  codec::WriteTensor(segments.index, Form::kBytes, *message.mutable_index(), envelope.payloads);
  if (segments.num_segments) message.set_num_segments(*segments.num_segments);
  message.set_index_kind(codec::ToProto(segments.index_kind));
  codec::WriteAxes(segments.axis, *message.mutable_axis());
  return {"SegmentReduce", message};
}

UnaryRequest WriteInto(const core::ScatterRequest& request, const CallOptions& options,
                       ComputeEnvelope& envelope) {
  v1::ScatterReduceRequest& message = *envelope.message.mutable_scatter_reduce();
  const Scatter& scatter = request.scatter;
  WriteOptions(options, *message.mutable_options());
  codec::WriteValue(request.input, Form::kBytes, *message.mutable_input(), envelope.payloads);
  codec::WriteTensor(scatter.index, Form::kBytes, *message.mutable_index(), envelope.payloads);
  codec::WriteValue(request.src, Form::kBytes, *message.mutable_src(), envelope.payloads);
  message.mutable_index_shape()->Add(scatter.index_shape.begin(), scatter.index_shape.end());
  message.set_dim(scatter.dim);
  message.set_op(codec::ToProto(scatter.op));
  message.set_exclude_self(scatter.exclude_self);
  return {"ScatterReduce", message};
}

UnaryRequest WriteInto(const Graph& graph, const CallOptions& options, ComputeEnvelope& envelope) {
  v1::EvaluateRequest& message = *envelope.message.mutable_evaluate();
  WriteOptions(options, *message.mutable_options());
  for (const auto& [name, value] : graph.inputs) {
    v1::NamedInput& input = *message.add_inputs();
    input.set_name(name);
    codec::WriteValue(value, Form::kBytes, *input.mutable_value(), envelope.payloads);
  }
  for (const Node& node : graph.nodes) codec::WriteNode(node, *message.add_nodes());
  for (const std::string& output : graph.outputs) message.add_outputs(output);
  if (graph.backward) codec::WriteBackward(*graph.backward, *message.mutable_backward());
  return {"Evaluate", message};
}

// `elements` is kept with the message, which may point into it.
absl::StatusOr<Outgoing> Seal(const google::protobuf::Message& message,
                              const codec::Payloads& payloads = {},
                              const std::shared_ptr<const void>& elements = nullptr) {
  TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, codec::Encode(message, payloads));
  const auto both = std::make_shared<std::pair<codec::Encoded, std::shared_ptr<const void>>>(
      std::move(encoded), elements);
  return Outgoing{.message = {both, &both->first}};
}

const Tensor* IndexOf(const core::Request& request) {
  if (const auto* scatter = std::get_if<core::ScatterRequest>(&request)) {
    return &scatter->scatter.index;
  }
  const auto* reduce = std::get_if<core::ReduceRequest>(&request);
  return reduce != nullptr && reduce->segments ? &reduce->segments->index : nullptr;
}

bool LacksElements(const Tensor& tensor) { return tensor.data == nullptr && tensor.elements() > 0; }

absl::Status ReadWhole(int64_t number, core::Source& source, BlockMemory& memory, Tensor& tensor) {
  const core::TensorBox whole{number, Box::Whole(tensor.shape)};
  TDREDUCE_ASSIGN_OR_RETURN(std::byte* const elements, memory(tensor.bytes()));
  tensor.data = elements;
  TDREDUCE_RETURN_IF_ERROR(source.Announce({&whole, 1}));
  return source.Read(whole, elements);
}

// Writes the request as it then is. `elements` is null if it is too large to have any.
using MessageWriter =
    absl::FunctionRef<absl::StatusOr<Outgoing>(const std::shared_ptr<const void>& elements)>;

// Has the request written with its elements if they fit, and otherwise without them. In that case
// the result gets a slicer for the boxes that the server will ask for.
absl::StatusOr<Outgoing> WriteWithOrWithoutElements(core::Request& request, core::Source* source,
                                                    const CallOptions& options, int64_t small_bytes,
                                                    MessageWriter write) {
  const bool validate_only = options.validate_only;
  TDREDUCE_RETURN_IF_ERROR(core::CheckTensors(request, source == nullptr && !validate_only));
  // A check sends no elements but those of an index, which can decide a shape.
  const Tensor* const index = IndexOf(request);
  const auto is_needed = [&](const Tensor& tensor) { return !validate_only || &tensor == index; };
  std::vector<Tensor*> tensors;
  std::vector<Tensor> originals;
  double needed_bytes = 0;
  core::ForEachTensor(request, [&](Tensor& tensor) {
    // An index that lies on the server is not among the numbered tensors.
    if (&tensor == index && options.on_server.index) return;
    tensors.push_back(&tensor);
    originals.push_back(tensor);
    if (is_needed(tensor)) needed_bytes += tensor.bytes();
  });

  Outgoing outgoing;
  if (needed_bytes <= small_bytes) {
    const auto memory = std::make_shared<BlockMemory>();
    for (int64_t number = 0; number < std::ssize(tensors); ++number) {
      Tensor& tensor = *tensors[number];
      if (!is_needed(tensor)) {
        tensor.data = nullptr;
      } else if (source != nullptr && LacksElements(tensor)) {
        TDREDUCE_RETURN_IF_ERROR(ReadWhole(number, *source, *memory, tensor));
      }
    }
    TDREDUCE_ASSIGN_OR_RETURN(outgoing, write(memory));
  }
  if (outgoing.message == nullptr || outgoing.bytes() > kAlwaysFitsBytes) {
    for (Tensor* tensor : tensors) tensor->data = nullptr;
    TDREDUCE_ASSIGN_OR_RETURN(outgoing, write(nullptr));
  }
  if (std::ranges::any_of(tensors, [](const Tensor* tensor) { return LacksElements(*tensor); })) {
    outgoing.slicer.emplace(std::move(originals), source);
  }
  return outgoing;
}

}  // namespace

absl::StatusOr<Outgoing> WriteRequest(core::Request request, core::Source* source,
                                      const CallOptions& options, int64_t small_bytes) {
  const bool names_files = !options.on_server.empty();
  if (names_files) TDREDUCE_RETURN_IF_ERROR(ClearArguments(options.on_server, request));
  const auto write = [&](const std::shared_ptr<const void>& elements) -> absl::StatusOr<Outgoing> {
    ComputeEnvelope envelope;
    const UnaryRequest unary =
        std::visit([&](const auto& kind) { return WriteInto(kind, options, envelope); }, request);
    if (names_files) WriteArguments(options.on_server, envelope.message);
    if (names_files || elements == nullptr || !HasSmallReply(request, small_bytes)) {
      return Seal(envelope.message, envelope.payloads, elements);
    }
    TDREDUCE_ASSIGN_OR_RETURN(Outgoing outgoing, Seal(unary.message, envelope.payloads, elements));
    outgoing.unary_method = unary.method;
    return outgoing;
  };
  return WriteWithOrWithoutElements(request, source, options, small_bytes, write);
}

absl::StatusOr<Outgoing> WriteChunk(const Value& chunk, const Weighting& weighting,
                                    const CallOptions& options) {
  core::Request request = core::ReduceRequest{chunk, weighting};
  const auto write = [&](const std::shared_ptr<const void>& /*elements*/) {
    ComputeEnvelope envelope;
    WriteWeighted(std::get<core::ReduceRequest>(request), *envelope.message.mutable_chunk(),
                  envelope.payloads);
    return Seal(envelope.message, envelope.payloads);
  };
  return WriteWithOrWithoutElements(request, /*source=*/nullptr, options, kSmallBytes, write);
}

absl::StatusOr<Outgoing> WriteStreamHeader(const std::vector<Reduction>& reductions,
                                           const CallOptions& options) {
  v1::ComputeRequest message;
  WriteReductions(reductions, options, *message.mutable_stream());
  return Seal(message);
}

absl::StatusOr<Outgoing> WriteStreamEnd() {
  v1::ComputeRequest message;
  message.mutable_end();
  return Seal(message);
}

absl::StatusOr<Outgoing> WriteMerge(PartialSource& partials, int64_t dim,
                                    const CallOptions& options) {
  v1::ComputeRequest message;
  v1::MergeOutline& merge = *message.mutable_merge();
  for (const Tensor& partial : partials.tensors()) merge.add_partial_sizes(partial.bytes());
  v1::MergePartialsRequest& request = *merge.mutable_request();
  request.set_dim(dim);
  WriteOptions(options, *request.mutable_options());
  request.set_return_partial(options.return_partial);
  TDREDUCE_ASSIGN_OR_RETURN(Outgoing outgoing, Seal(message));
  outgoing.slicer.emplace(partials.tensors(), &partials);
  return outgoing;
}

}  // namespace sdk
}  // namespace tdreduce
