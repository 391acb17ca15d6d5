#include "proto/codec/encode.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <string>

#include "engine/support/status.h"
#include "proto/codec/walk.h"

namespace tdreduce::codec {
namespace {

absl::Status CheckSize(int64_t bytes) {
  if (bytes <= kMaxWireBytes) return absl::OkStatus();
  return TooLarge("the message has ", bytes, " bytes; Protobuf's limit is ", kMaxWireBytes);
}

}  // namespace

absl::StatusOr<Encoded> Encode(const google::protobuf::Message& message, const Payloads& payloads) {
  TDREDUCE_RETURN_IF_ERROR(CheckSize(static_cast<int64_t>(message.ByteSizeLong())));
  const std::string serialized = message.SerializeAsString();
  const std::string_view source = serialized;

  int64_t referenced_bytes = 0;
  const auto to_payload = [&](int32_t body, int32_t size) {
    const int64_t bytes = std::ssize(payloads.Find(source.substr(body, size)));
    if (bytes >= kMinReferencedBytes) referenced_bytes += bytes;
    return bytes;
  };
  TDREDUCE_ASSIGN_OR_RETURN(const Outline outline, Walk({&source, 1}, *message.GetDescriptor(),
                                                        {.allow_unknown = true}, to_payload));
  TDREDUCE_RETURN_IF_ERROR(CheckSize(outline.new_size));

  Encoded encoded;
  encoded.framing = std::make_unique_for_overwrite<char[]>(outline.new_size - referenced_bytes);
  char* slice_begin = encoded.framing.get();
  char* out = slice_begin;
  int32_t position = 0;
  for (const Patch& patch : outline.patches) {
    out = std::ranges::copy(source.substr(position, patch.prefix - position), out).out;
    out = reinterpret_cast<char*>(google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(
        patch.new_size, reinterpret_cast<uint8_t*>(out)));
    position = patch.body;
    if (!patch.is_payload) continue;
    position += patch.size;
    const std::string_view payload = payloads.Find(source.substr(patch.body, patch.size));
    if (std::ssize(payload) < kMinReferencedBytes) {
      out = std::ranges::copy(payload, out).out;
    } else {
      encoded.slices.emplace_back(std::exchange(slice_begin, out), out);
      encoded.slices.push_back(payload);
    }
  }
  out = std::ranges::copy(source.substr(position), out).out;
  encoded.slices.emplace_back(slice_begin, out);
  return encoded;
}

}  // namespace tdreduce::codec
