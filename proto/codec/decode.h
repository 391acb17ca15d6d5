#pragma once

#include <google/protobuf/message.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/support/status.h"
#include "proto/codec/envelope.h"
#include "proto/codec/slice_reader.h"
#include "proto/codec/walk.h"

namespace tdreduce::codec {

// Decodes in two steps, so that the caller learns what a message costs before paying for it.
class Decoder {
 public:
  // Errors are INVALID_ARGUMENT or RESOURCE_EXHAUSTED and say where the fault lies. The slices must
  // outlive the decoder.
  static absl::StatusOr<Decoder> Scan(Slices slices, const google::protobuf::Descriptor& type,
                                      const WireRules& rules);

  // The size of the block that Parse fills.
  int64_t block_bytes() const { return block_bytes_; }
  // An upper estimate of the other memory that parsing and converting the message take.
  int64_t overhead_bytes() const { return outline_.new_size + outline_.parsed_bytes; }

  // Copies each payload to a multiple of 64 bytes in `block`, and gives the rest to the generated
  // parser. The result does not refer to the slices.
  absl::Status Parse(std::byte* block, google::protobuf::Message& message,
                     Payloads& payloads) const {
    CopyPayloads(block, 0, block_bytes_);
    return ParseRest(block, message, payloads);
  }

  // The two halves of Parse. This one fills [begin, end) of the block, so threads can share it.
  void CopyPayloads(std::byte* block, int64_t begin, int64_t end) const;
  absl::Status ParseRest(const std::byte* block, google::protobuf::Message& message,
                         Payloads& payloads) const;

  // In place of Parse: the payloads stay in the slices, and the message's `data` fields mean
  // nothing. Returns the parts of the slices that hold the payloads, in order.
  absl::StatusOr<std::vector<std::string_view>> ParseInPlace(
      google::protobuf::Message& message) const;

 private:
  Decoder() = default;

  absl::Status ParseWithTickets(google::protobuf::Message& message,
                                absl::FunctionRef<std::string(const Patch&)> ticket_for) const;

  Slices slices_;
  Outline outline_;
  int64_t block_bytes_ = 0;
};

// Both steps at once.
template <class Message>
absl::Status Decode(Slices slices, const WireRules& rules, Allocator allocate,
                    Envelope<Message>& envelope) {
  TDREDUCE_ASSIGN_OR_RETURN(const Decoder decoder,
                            Decoder::Scan(slices, *Message::descriptor(), rules));
  TDREDUCE_ASSIGN_OR_RETURN(std::byte* const block, allocate(decoder.block_bytes()));
  return decoder.Parse(block, envelope.message, envelope.payloads);
}

}  // namespace tdreduce::codec
