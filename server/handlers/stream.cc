#include "server/handlers/stream.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/refusals.h"
#include "engine/core/stream.h"
#include "engine/support/status.h"
#include "proto/codec/reductions.h"
#include "server/admission/overload.h"
#include "server/handlers/message_kinds.h"

namespace tdreduce::server {
namespace {

absl::Status AddChunk(const v1::StreamChunk& proto, const codec::Payloads& payloads,
                      Computation& computation, core::StreamReducer& stream) {
  TDREDUCE_ASSIGN_OR_RETURN(core::Request request, computation.Read(proto, payloads));
  auto& chunk = std::get<core::ReduceRequest>(request);
  TDREDUCE_RETURN_IF_ERROR(computation.EndSource(
      stream.Add(std::move(chunk.input), std::move(chunk.weighting), computation.source())));
  computation.CountComputing();
  PeerSource* const peer = computation.peer_source();
  return peer != nullptr && peer->has_lazy() ? peer->End() : absl::OkStatus();
}

template <class Request>
absl::Status AddChunks(Call& call, MessageStream& messages, Computation& computation,
                       core::StreamReducer& stream) {
  for (int64_t chunks = 0;; ++chunks) {
    call.host.EndPiece();
    codec::Envelope<Request> request;
    const Request& message = request.message;
    TDREDUCE_ASSIGN_OR_RETURN(const bool came,
                              ReceiveRequest(call, messages, request.message, request.payloads));
    if (!came) {
      return Invalid("the stream was cut short: it closed after ", chunks,
                     " chunks, without an end");
    }
    if (message.has_end()) return AwaitClose(messages, "the end");
    if (!message.has_chunk()) {
      bool is_header = false;
      if constexpr (requires { message.has_header(); }) is_header = message.has_header();
      return Invalid(is_header ? "a second header" : DescribeKind(message), " came after ", chunks,
                     " chunks; expected a chunk or the end");
    }
    const absl::Status status = AddChunk(message.chunk(), request.payloads, computation, stream);
    if (!status.ok()) return Within(absl::StrCat("chunk ", chunks), status);
  }
}

absl::Status Explained(const absl::Status& status, const core::StreamReducer& stream) {
  return OverloadCause(status) ? status : core::BlameQuantiles(status, stream.held_bytes());
}

}  // namespace

absl::Status AwaitClose(MessageStream& messages, const char* last) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::optional<RawMessage> extra, messages.Receive());
  return extra ? Invalid("a message came after ", last) : absl::OkStatus();
}

template <class Request>
absl::StatusOr<core::Outcome> RunStream(const v1::StreamHeader& header, Call& call,
                                        MessageStream& messages, Computation& computation) {
  call.host.KeepPiece();  // The header outlasts the chunks.
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<Reduction> reductions,
                            codec::ReadReductions(header.reductions()));
  computation.CountOps(reductions);
  TDREDUCE_ASSIGN_OR_RETURN(
      const std::unique_ptr<core::StreamReducer> stream,
      core::StreamReducer::Make(std::move(reductions), header.return_partial(),
                                computation.context()));
  TDREDUCE_RETURN_IF_ERROR(messages.ExpectChunks());
  TDREDUCE_RETURN_IF_ERROR(
      Explained(AddChunks<Request>(call, messages, computation, *stream), *stream));
  absl::StatusOr<core::Outcome> outcome = stream->Finish(computation.sink());
  computation.CountComputing();
  TDREDUCE_RETURN_IF_ERROR(Explained(outcome.status(), *stream));
  return outcome;
}

template absl::StatusOr<core::Outcome> RunStream<v1::ComputeRequest>(const v1::StreamHeader&, Call&,
                                                                     MessageStream&, Computation&);

absl::StatusOr<codec::Encoded> ReduceStream(Call& call, MessageStream& messages) {
  codec::Envelope<v1::ReduceStreamRequest> first;
  TDREDUCE_ASSIGN_OR_RETURN(const bool came,
                            ReceiveRequest(call, messages, first.message, first.payloads));
  if (!came) return Invalid("the stream is empty; expected a header, chunks and an end");
  if (!first.message.has_header()) {
    return Invalid(first.message.has_chunk() ? "a chunk" : "a message", " came before the header");
  }
  const v1::StreamHeader& header = first.message.header();
  Computation computation(call, header.options());
  TDREDUCE_ASSIGN_OR_RETURN(const core::Outcome outcome, RunStream<v1::ReduceStreamRequest>(
                                                             header, call, messages, computation));
  codec::Envelope<v1::ReduceStreamResponse> response;
  TDREDUCE_RETURN_IF_ERROR(computation.Answer(outcome, response.message, response.payloads));
  return codec::Encode(response);
}

}  // namespace tdreduce::server
