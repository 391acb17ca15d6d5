#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/remote/partial_source.h"
#include "client/cpp/remote/slicer.h"
#include "engine/core/request.h"
#include "proto/codec/encode.h"
#include "tdreduce/client.h"

// From the types of the SDK to the messages of the service.

namespace tdreduce {
inline namespace sdk {

// The least that a server's limit on messages can be.
inline constexpr int64_t kAlwaysFitsBytes = 1 << 20;

// Elements up to this size travel with their request. It leaves room for keys, options and metrics.
inline constexpr int64_t kSmallBytes = kAlwaysFitsBytes / 8 * 7;

// A message that is ready to be sent, as often as need be. It may point into the caller's tensors.
struct Outgoing {
  int64_t bytes() const { return codec::TotalBytes(message->slices); }

  std::shared_ptr<const codec::Encoded> message;
  std::optional<Slicer> slicer;        // For the elements that the message lacks, if any.
  const char* unary_method = nullptr;  // If null, the message is a ComputeRequest.
};

// These two check the tensors. Small elements go into the message if it then stays within
// kAlwaysFitsBytes. If the reply is surely small too, the request is written for its unary RPC.
// Only tests change `small_bytes`.
absl::StatusOr<Outgoing> WriteRequest(core::Request request, core::Source* source,
                                      const CallOptions& options,
                                      int64_t small_bytes = kSmallBytes);
absl::StatusOr<Outgoing> WriteChunk(const Value& chunk, const Weighting& weighting,
                                    const CallOptions& options);

absl::StatusOr<Outgoing> WriteStreamHeader(const std::vector<Reduction>& reductions,
                                           const CallOptions& options);
absl::StatusOr<Outgoing> WriteStreamEnd();
absl::StatusOr<Outgoing> WriteMerge(PartialSource& partials, int64_t dim,
                                    const CallOptions& options);

}  // namespace sdk
}  // namespace tdreduce
