#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/engine.h"
#include "engine/formats/file_system.h"
#include "engine/support/status.h"
#include "proto/codec/encode.h"
#include "proto/codec/envelope.h"
#include "proto/codec/slice_reader.h"
#include "server/admission/call_host.h"
#include "server/telemetry/call_record.h"

// What a handler sees of a call. Nothing here knows of gRPC.
//
// A handler runs on a fiber, and may be on another thread after anything that blocks. Across such a
// call it must hold no lock and nothing that belongs to a thread.
namespace tdreduce::server {

struct CallLimits {
  int64_t max_message_bytes = 0;
  int64_t max_memory_bytes = 0;
  core::Tiling tiling;  // A server keeps the defaults. The fuzzer makes tiles tiny.
  int64_t max_temporary_bytes = 0;
};

struct Call {
  Engine& engine;
  const CallLimits& limits;
  const Cancellation& cancellation;
  CallHost& host;
  cpu::Workers& copiers;  // They share the copying of a large message.
  // Time spent waiting is already in `record`, and is left out of the laps that end other phases.
  CallRecord& record;
  Stopwatch& stopwatch;
  std::shared_ptr<const formats::FileSystem> volume = nullptr;  // Null without a data root.
};

// A message as it arrived. Its bytes, and the charge for them, go with `owner`, which the handler
// must drop before it returns.
struct RawMessage {
  codec::Slices slices;
  std::shared_ptr<const void> owner;
};

// The messages of a call, both ways. Blocking methods fail if the call is cancelled, or if the peer
// stalls for longer than the transfer timeout.
class MessageStream {
 public:
  virtual ~MessageStream() = default;

  // Waits for the next message. Returns nothing once the client has closed its side.
  virtual absl::StatusOr<std::optional<RawMessage>> Receive() = 0;

  // Says that the client will from now on send messages unasked, and may wait for their memory.
  // Each then arrives while the handler works on the one before.
  virtual absl::Status ExpectChunks() = 0;

  // Says that one more message is due, of at most this size, and that the handler has reserved its
  // memory. It is taken in as soon as it comes, even while the handler computes or waits in Send.
  virtual void ExpectAnswer(int64_t bytes) = 0;

  // Queues a message that is not the last. It first waits until at most kMaxUnsentBytes are queued.
  // `owner` keeps the payloads alive, and is dropped on any thread. The handler reserves the
  // memory.
  virtual absl::Status Send(codec::Encoded message, std::shared_ptr<const void> owner) = 0;
  static constexpr int64_t kMaxUnsentBytes = (2 << 20) + (64 << 10);
};

// Checks a request against the limits, and decodes it into memory held for Lifetime::kPiece.
absl::Status DecodeRequest(Call& call, RawMessage raw, google::protobuf::Message& message,
                           codec::Payloads& payloads);

// Receives and decodes. Returns false once the client has closed its side.
absl::StatusOr<bool> ReceiveRequest(Call& call, MessageStream& messages,
                                    google::protobuf::Message& message, codec::Payloads& payloads);

enum class MethodKind : uint8_t { kUnary, kClientStream, kBidiStream };

struct Method {
  std::string name;  // Within ReductionService.
  MethodKind kind = MethodKind::kUnary;
  // Returns the call's last message, which may refer to memory held for Lifetime::kCall.
  std::function<absl::StatusOr<codec::Encoded>(Call&, MessageStream&)> handle;
};

template <class Request, class Response>
Method Unary(std::string name, absl::Status (*handler)(Call&, const codec::Envelope<Request>&,
                                                       codec::Envelope<Response>&)) {
  return {std::move(name), MethodKind::kUnary,
          [handler](Call& call, MessageStream& messages) -> absl::StatusOr<codec::Encoded> {
            codec::Envelope<Request> request;
            TDREDUCE_ASSIGN_OR_RETURN(
                const bool came, ReceiveRequest(call, messages, request.message, request.payloads));
            if (!came) return Invalid("the call ended without a request message");
            codec::Envelope<Response> response;
            TDREDUCE_RETURN_IF_ERROR(handler(call, request, response));
            return codec::Encode(response);
          }};
}

}  // namespace tdreduce::server
