#include "server/handlers/reduce_stream.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "engine/partial/stream_accumulator.h"
#include "engine/support/status.h"
#include "proto/codec/reductions.h"
#include "server/admission/overload.h"
#include "server/handlers/accumulation.h"
#include "server/handlers/computation.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {
namespace {

using Request = codec::Envelope<v1::ReduceStreamRequest>;

// For the rows of leaves that are folded several chunks at a time.
constexpr int64_t kMaxBatchBytes = 64 << 20;

absl::Status ReadHeader(Call& call, MessageStream& messages, Request& request) {
  TDREDUCE_ASSIGN_OR_RETURN(const bool came,
                            ReceiveRequest(call, messages, request.message, request.payloads));
  if (!came) return Invalid("the stream is empty; expected a header, chunks and an end");
  if (request.message.has_header()) return absl::OkStatus();
  return Invalid(request.message.has_chunk() ? "a chunk" : "a message", " came before the header");
}

absl::Status AddChunk(const v1::StreamChunk& chunk, Computation& computation,
                      Accumulation& accumulation, StreamAccumulator& stream) {
  TDREDUCE_ASSIGN_OR_RETURN(const Value input, computation.Read(chunk.input()));
  TDREDUCE_ASSIGN_OR_RETURN(const Weighting weighting, computation.ReadWeighting(chunk));
  TDREDUCE_RETURN_IF_ERROR(stream.Add(input, weighting));
  accumulation.CountInput(input, weighting);
  accumulation.CountComputing();
  return absl::OkStatus();
}

absl::Status AddOutline(const Request& request, Call& call, StreamAccumulator& stream) {
  const v1::StreamChunk& outline = request.message.outline();
  v1::CallOptions without_elements;
  without_elements.set_validate_only(true);
  Computation reader(call, without_elements, request.payloads);
  TDREDUCE_ASSIGN_OR_RETURN(const Value input, reader.Read(outline.input()));
  TDREDUCE_ASSIGN_OR_RETURN(const Weighting weighting, reader.ReadWeighting(outline));
  return stream.Outline(input, weighting);
}

// A position within a piece would mislead the caller, who knows only the chunk that was cut.
absl::Status WithoutPosition(const absl::Status& status) {
  const std::string message(status.message());
  const size_t start = message.rfind("the weight at [");
  const size_t end = message.find("] is ", start);
  if (!absl::IsInvalidArgument(status) || end == std::string::npos) return status;
  return Invalid(message.substr(0, start), "a weight", message.substr(end + 1));
}

// Reads the rest of the stream, up to where the client closes its side.
absl::Status AddChunks(Call& call, MessageStream& messages, Computation& computation,
                       Accumulation& accumulation, StreamAccumulator& stream) {
  TDREDUCE_RETURN_IF_ERROR(messages.ExpectChunks());
  for (int64_t chunks = 0;;) {  // An outline with all its pieces counts as one.
    call.host.EndPiece();
    Request request;
    TDREDUCE_ASSIGN_OR_RETURN(const bool came,
                              ReceiveRequest(call, messages, request.message, request.payloads));
    if (!came) {
      return Invalid("the stream was cut short: it closed after ", chunks,
                     " chunks, without an end");
    }
    if (request.message.has_end()) break;
    const v1::ReduceStreamRequest& message = request.message;
    if (message.has_chunk() || message.has_outline()) {
      ++chunks;
    } else if (!message.has_piece() || chunks == 0) {
      const char* const other = message.has_piece() ? "a piece" : "an empty message";
      return Invalid(message.has_header() ? "a second header" : other, " came after ", chunks,
                     " chunks; expected a chunk or the end");
    }
    computation.ReadFrom(request.payloads);
    const absl::Status status =
        message.has_outline() ? AddOutline(request, call, stream)
                              : AddChunk(message.has_piece() ? message.piece() : message.chunk(),
                                         computation, accumulation, stream);
    if (status.ok()) continue;
    return Within(absl::StrCat("chunk ", chunks - 1),
                  message.has_piece() ? WithoutPosition(status) : status);
  }
  Request extra;
  TDREDUCE_ASSIGN_OR_RETURN(const bool came,
                            ReceiveRequest(call, messages, extra.message, extra.payloads));
  return came ? Invalid("a message came after the end") : absl::OkStatus();
}

// Whichever allocation was the one to fail, what is held for quantiles is the likely cause.
absl::Status Explained(const absl::Status& status, const StreamAccumulator& stream) {
  if (!absl::IsResourceExhausted(status) || OverloadCause(status) || stream.held_bytes() == 0) {
    return status;
  }
  return Within(absl::StrCat("quantile and median need all their data in memory at once, and ",
                             stream.held_bytes(), " bytes have come"),
                status);
}

}  // namespace

absl::StatusOr<codec::Encoded> ReduceStream(Call& call, MessageStream& messages) {
  Request first;
  TDREDUCE_RETURN_IF_ERROR(ReadHeader(call, messages, first));
  // The header outlasts the memory that was reserved for decoding it.
  call.host.KeepPiece();
  const v1::StreamHeader& header = first.message.header();
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<Reduction> reductions,
                            codec::ReadReductions(header.reductions()));
  if (header.return_partial()) TDREDUCE_RETURN_IF_ERROR(CheckMergeable(reductions));

  Computation computation(call, header.options(), first.payloads);
  Accumulation accumulation(call, computation);
  const int64_t batch_bytes = std::min(kMaxBatchBytes, call.limits.max_memory_bytes / 8);
  TDREDUCE_ASSIGN_OR_RETURN(
      StreamAccumulator stream,
      StreamAccumulator::Make(std::move(reductions), batch_bytes, accumulation));
  codec::Envelope<v1::ReduceStreamResponse> response;
  const auto answer = [&]() -> absl::Status {
    TDREDUCE_RETURN_IF_ERROR(AddChunks(call, messages, computation, accumulation, stream));
    TDREDUCE_ASSIGN_OR_RETURN(const Accumulator* const accumulator, stream.Finish());
    accumulation.CountComputing();
    call.host.EndPiece();
    return accumulation.Answer(*accumulator, header.return_partial(), response);
  };
  TDREDUCE_RETURN_IF_ERROR(Explained(answer(), stream));
  return codec::Encode(response);
}

}  // namespace tdreduce::server
