#pragma once

#include <google/protobuf/arena.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/codec/protobuf_versions.h"

// Generated messages own their bytes, and so copy them. Here each `data` field holds only a ticket
// for a payload that lies elsewhere. Decode and Encode swap payloads and tickets on the way in and
// out, so tickets never reach the wire.
namespace tdreduce::codec {

// Returns 64-byte aligned memory that the caller of the codec keeps alive.
using Allocator = absl::FunctionRef<absl::StatusOr<std::byte*>(int64_t bytes)>;

// Views of the payloads of one message.
class Payloads {
 public:
  static constexpr int kTicketBytes = sizeof(uint32_t);

  // Returns the ticket to put in a `data` field. An empty payload has the empty ticket.
  std::string Add(std::string_view payload) {
    if (payload.empty()) return {};
    const auto index = static_cast<uint32_t>(payloads_.size());
    payloads_.push_back(payload);
    return {reinterpret_cast<const char*>(&index), kTicketBytes};
  }

  // `ticket` must have come from Add.
  std::string_view Find(std::string_view ticket) const {
    if (ticket.empty()) return {};
    uint32_t index = 0;
    std::memcpy(&index, ticket.data(), kTicketBytes);
    return payloads_.at(index);
  }

 private:
  std::vector<std::string_view> payloads_;
};

// A message with its payloads. It lives on an arena, since it may have a million parts.
template <class Message>
struct Envelope {
  google::protobuf::Arena arena;
  Message& message = *NewOnArena<Message>(arena);
  Payloads payloads;
};

}  // namespace tdreduce::codec
