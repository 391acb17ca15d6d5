#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <new>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/engine.h"
#include "engine/support/status.h"
#include "proto/codec/encode.h"
#include "proto/codec/envelope.h"
#include "proto/codec/slice_reader.h"
#include "server/admission/memory_budget.h"
#include "server/telemetry/call_record.h"

// What a handler sees of a call. Nothing here knows of gRPC.
namespace tdreduce::server {

// How long memory is needed: until the handler returns, or until the reply has been sent.
enum class Until : uint8_t { kHandled, kSent };

// The memory of one call, charged to the budget before it is taken. Methods may block, and fail as
// MemoryBudget::Account::Grow does.
class CallMemory {
 public:
  CallMemory(MemoryBudget& budget, HostPool& pool, bool fast_lane)
      : account_(budget, fast_lane), pool_(pool) {}

  // What a block of this size from the pool is charged.
  static int64_t BlockCost(int64_t bytes);

  // For memory that someone else allocates.
  absl::Status Reserve(int64_t bytes, Until until, const Cancellation& cancellation);
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Until until, const Cancellation& cancellation);
  int64_t held_bytes() const { return scratch_.bytes + reply_.bytes; }
  // Frees all that was needed until kHandled. The destructor frees the rest.
  void Handled();
  // Makes all that is held so far last until kSent.
  void KeepUntilSent();

 private:
  struct Holding {
    int64_t bytes = 0;
    std::vector<HostPool::Buffer> buffers;
  };

  Holding& HoldingFor(Until until) { return until == Until::kHandled ? scratch_ : reply_; }

  MemoryBudget::Account account_;
  HostPool& pool_;
  Holding scratch_;
  Holding reply_;
};

struct CallLimits {
  int64_t max_message_bytes = 0;
  int64_t max_memory_bytes = 0;
};

struct Call {
  Engine& engine;
  const CallLimits& limits;
  const Cancellation& cancellation;
  CallMemory& memory;
  CallRecord& record;
  Stopwatch& stopwatch;  // Laps end the phases of `record`.
  // The handler must fail with NeedsSlowLane() rather than take long, and will then be called
  // again.
  bool fast_lane = false;
};

// A message as it arrived. `release` frees its bytes and their place at the gate.
struct RawMessage {
  codec::Slices slices;
  cpu::Workers& copiers;  // They share the copying of a large one.
  absl::FunctionRef<void()> release;
};

// Checks a request against the limits, decodes it into the call's memory and releases it.
absl::Status DecodeRequest(Call& call, const RawMessage& raw, google::protobuf::Message& message,
                           codec::Payloads& payloads);

// The messages of a streaming call.
class MessageReader {
 public:
  virtual ~MessageReader() = default;

  // Frees what the call holds until kHandled, waits for the next message and decodes it. Returns
  // false once the client has closed its side.
  virtual absl::StatusOr<bool> Receive(Call& call, google::protobuf::Message& message,
                                       codec::Payloads& payloads) = 0;
};

// Returns `handle()`, a StatusOr, with any exception turned into its error.
template <class Handle>
auto Guarded(Handle handle) -> decltype(handle()) {
  try {
    return handle();
  } catch (const std::bad_alloc&) {
    return TooLarge("the system refused memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

struct UnaryMethod {
  std::string name;  // Within ReductionService.
  // The reply may refer to memory that the call holds until kSent.
  std::function<absl::StatusOr<codec::Encoded>(Call&, const RawMessage&)> handle;
};

template <class Request, class Response>
UnaryMethod Unary(std::string name, absl::Status (*handler)(Call&, const codec::Envelope<Request>&,
                                                            codec::Envelope<Response>&)) {
  return {std::move(name),
          [handler](Call& call, const RawMessage& raw) -> absl::StatusOr<codec::Encoded> {
            codec::Envelope<Request> request;
            TDREDUCE_RETURN_IF_ERROR(DecodeRequest(call, raw, request.message, request.payloads));
            codec::Envelope<Response> response;
            TDREDUCE_RETURN_IF_ERROR(handler(call, request, response));
            return codec::Encode(response);
          }};
}

}  // namespace tdreduce::server
