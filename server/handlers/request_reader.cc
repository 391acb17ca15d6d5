#include "server/handlers/request_reader.h"

#include <utility>

#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "proto/codec/enums.h"
#include "proto/codec/graph.h"
#include "proto/codec/partials.h"
#include "proto/codec/reductions.h"

namespace tdreduce::server {

absl::StatusOr<Value> RequestReader::OpenFiles(const v1::Files& files, FileInputs::Use use) {
  if (files_ == nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(files_, FileInputs::Make(call_));
  }
  return files_->Open(files, use);
}

absl::StatusOr<Value> RequestReader::ReadValue(const v1::Value& proto, FileInputs::Use use,
                                               std::string_view field) {
  values_.set_files_opener([this, use](const v1::Files& files) { return OpenFiles(files, use); });
  return values_.Read(proto, field);
}

template <class Proto>
absl::StatusOr<core::ReduceRequest> RequestReader::ReadReduce(const Proto& proto) {
  core::ReduceRequest request;
  TDREDUCE_ASSIGN_OR_RETURN(request.input, ReadValue(proto.input(), FileInputs::Use::kInput));
  if constexpr (requires { proto.reductions(); }) {
    TDREDUCE_ASSIGN_OR_RETURN(request.reductions, codec::ReadReductions(proto.reductions()));
    request.return_partial = proto.return_partial();
  }
  if (proto.has_mask()) {
    TDREDUCE_ASSIGN_OR_RETURN(request.weighting.mask,
                              ReadValue(proto.mask(), FileInputs::Use::kMask, "mask"));
  }
  if (proto.has_weights()) {
    TDREDUCE_ASSIGN_OR_RETURN(request.weighting.weights,
                              ReadValue(proto.weights(), FileInputs::Use::kWeights, "weights"));
  }
  if constexpr (requires { proto.has_reset(); }) {
    if (proto.has_reset()) {
      TDREDUCE_ASSIGN_OR_RETURN(request.weighting.reset,
                                ReadValue(proto.reset(), FileInputs::Use::kMask, "reset"));
    }
  }
  return request;
}

template <class Proto>
absl::StatusOr<Tensor> RequestReader::ReadIndex(const Proto& proto, FileInputs::Use use) {
  if (proto.has_index() == proto.has_index_files()) {
    return Invalid("the request has ",
                   proto.has_index() ? "both index and index_files" : "no index");
  }
  if (proto.has_index()) return values_.Read(proto.index(), "index");
  const absl::StatusOr<Value> index = OpenFiles(proto.index_files(), use);
  if (!index.ok()) return Within("index", index.status());
  if (const auto* tensor = std::get_if<Tensor>(&*index)) return *tensor;
  return Invalid("index: the files hold a dict; name one tensor by its key");
}

absl::StatusOr<core::Request> RequestReader::Read(const v1::ReduceRequest& proto) {
  return ReadReduce(proto);
}

absl::StatusOr<core::Request> RequestReader::Read(const v1::StreamChunk& proto) {
  return ReadReduce(proto);
}

absl::StatusOr<core::Request> RequestReader::Read(const v1::SegmentReduceRequest& proto) {
  TDREDUCE_ASSIGN_OR_RETURN(core::ReduceRequest request, ReadReduce(proto));
  Segments& segments = request.segments.emplace();
  segments.index_kind = static_cast<IndexKind>(proto.index_kind());
  const bool has_keys = segments.index_kind == IndexKind::kKeys;
  TDREDUCE_ASSIGN_OR_RETURN(segments.index, ReadIndex(proto, has_keys ? FileInputs::Use::kKeys
                                                                      : FileInputs::Use::kIndex));
  if (proto.has_num_segments()) segments.num_segments = proto.num_segments();
  segments.axis = codec::ReadAxes(proto.axis(), segments.axis);
  return request;
}

absl::StatusOr<core::Request> RequestReader::Read(const v1::ScatterReduceRequest& proto) {
  core::ScatterRequest request{
      .scatter = {.dim = proto.dim(),
                  .index_shape = Shape(proto.index_shape().begin(), proto.index_shape().end()),
                  .op = codec::FromProto(proto.op()).value_or(Op::kSum),
                  .exclude_self = proto.exclude_self()}};
  TDREDUCE_ASSIGN_OR_RETURN(request.input, ReadValue(proto.input(), FileInputs::Use::kInput));
  TDREDUCE_ASSIGN_OR_RETURN(request.src, ReadValue(proto.src(), FileInputs::Use::kSource, "src"));
  TDREDUCE_ASSIGN_OR_RETURN(request.scatter.index, ReadIndex(proto, FileInputs::Use::kIndex));
  return request;
}

absl::StatusOr<core::Request> RequestReader::Read(const v1::EvaluateRequest& proto) {
  Graph graph{.outputs = {proto.outputs().begin(), proto.outputs().end()}};
  for (const v1::NamedInput& input : proto.inputs()) {
    TDREDUCE_ASSIGN_OR_RETURN(Value value, ReadValue(input.value(), FileInputs::Use::kInput,
                                                     "input " + Quote(input.name())));
    graph.inputs.push_back({input.name(), std::move(value)});
  }
  TDREDUCE_ASSIGN_OR_RETURN(graph.nodes, codec::ReadNodes(proto.nodes()));
  if (proto.has_backward()) graph.backward = codec::ReadBackward(proto.backward());
  return graph;
}

absl::StatusOr<Partial> RequestReader::Read(const v1::Partial& proto) {
  return codec::ReadCheckedPartial(proto, values_);
}

}  // namespace tdreduce::server
