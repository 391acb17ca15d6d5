#pragma once

#include <google/protobuf/message.h>

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/codec/envelope.h"

namespace tdreduce::codec {

// The bytes that the generated serializer would write if the message held its payloads.
struct Encoded {
  // They point into `framing` and at the large payloads, which must outlive them.
  std::vector<std::string_view> slices;
  std::unique_ptr<char[]> framing;
};

// RESOURCE_EXHAUSTED past Protobuf's limits on size and nesting, INVALID_ARGUMENT if a string is
// not UTF-8.
absl::StatusOr<Encoded> Encode(const google::protobuf::Message& message, const Payloads& payloads);

template <class Message>
absl::StatusOr<Encoded> Encode(const Envelope<Message>& envelope) {
  return Encode(envelope.message, envelope.payloads);
}

// Payloads below this size are copied into the framing: that is cheaper than a slice of their own.
inline constexpr int64_t kMinReferencedBytes = 16 << 10;

}  // namespace tdreduce::codec
