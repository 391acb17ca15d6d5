#include "proto/codec/decode.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "engine/support/arithmetic.h"
#include "proto/codec/uncached_copy.h"

namespace tdreduce::codec {
namespace {

constexpr int64_t kPayloadAlignment = 64;
// Bypassing the cache takes a sixth off the time to copy 64 MiB. Each piece then pays for a fence,
// so small ones use memcpy.
constexpr int64_t kMinUncachedBytes = 32 << 20;
constexpr int64_t kMinUncachedPieceBytes = 8 << 10;

}  // namespace

absl::StatusOr<Decoder> Decoder::Scan(Slices slices, const google::protobuf::Descriptor& type,
                                      const WireRules& rules) {
  Decoder decoder;
  decoder.slices_ = slices;
  const auto to_ticket = [&](int32_t /*body*/, int32_t size) -> int64_t {
    decoder.block_bytes_ += RoundUp(size, kPayloadAlignment);
    return size > 0 ? Payloads::kTicketBytes : 0;
  };
  TDREDUCE_ASSIGN_OR_RETURN(decoder.outline_, Walk(slices, type, rules, to_ticket));
  if (decoder.outline_.new_size > kMaxWireBytes) {
    return TooLarge("the message is over Protobuf's limit of ", kMaxWireBytes, " bytes");
  }
  return decoder;
}

void Decoder::CopyPayloads(std::byte* block, int64_t begin, int64_t end) const {
  auto slice = slices_.begin();
  int64_t slice_begin = 0;  // In the message.
  int64_t offset = 0;       // Of the payload in the block.
  for (const Patch& patch : outline_.patches) {
    if (!patch.is_payload) continue;
    const int64_t last = std::min(end, offset + patch.size);
    for (int64_t to = std::max(begin, offset); to < last;) {
      const int64_t from = patch.body + (to - offset);
      while (slice_begin + std::ssize(*slice) <= from) slice_begin += std::ssize(*slice++);
      const std::string_view bytes = slice->substr(from - slice_begin, last - to);
      if (block_bytes_ >= kMinUncachedBytes && std::ssize(bytes) >= kMinUncachedPieceBytes) {
        CopyUncached(bytes, block + to);
      } else {
        std::memcpy(block + to, bytes.data(), bytes.size());
      }
      to += std::ssize(bytes);
    }
    offset += RoundUp(patch.size, kPayloadAlignment);
  }
}

absl::Status Decoder::ParseRest(const std::byte* block, google::protobuf::Message& message,
                                Payloads& payloads) const {
  return ParseWithTickets(message, [&](const Patch& patch) {
    const auto* const begin = reinterpret_cast<const char*>(block);
    block += RoundUp(patch.size, kPayloadAlignment);
    return payloads.Add(std::string_view(begin, patch.size));
  });
}

absl::StatusOr<std::vector<std::string_view>> Decoder::ParseInPlace(
    google::protobuf::Message& message) const {
  std::vector<std::string_view> parts;
  SliceReader reader(slices_);
  TDREDUCE_RETURN_IF_ERROR(ParseWithTickets(message, [&](const Patch& patch) {
    reader.Skip(patch.body - static_cast<int>(reader.ByteCount()));
    for (int64_t left = patch.size; left > 0;)
      left -= std::ssize(parts.emplace_back(reader.Take(left)));
    return std::string(Payloads::kTicketBytes, '\0');
  }));
  return parts;
}

absl::Status Decoder::ParseWithTickets(
    google::protobuf::Message& message,
    absl::FunctionRef<std::string(const Patch&)> ticket_for) const {
  SliceReader reader(slices_);
  google::protobuf::io::CodedInputStream input(&reader);
  const auto remainder = std::make_unique_for_overwrite<uint8_t[]>(outline_.new_size);
  uint8_t* out = remainder.get();
  bool ok = true;
  const auto copy_up_to = [&](int64_t position) {
    const int count = static_cast<int>(position) - input.CurrentPosition();
    if (count > 0) ok &= input.ReadRaw(out, count);
    out += count;
  };
  for (const Patch& patch : outline_.patches) {
    copy_up_to(patch.prefix);
    ok &= input.Skip(patch.body - patch.prefix);
    out = google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(patch.new_size, out);
    if (!patch.is_payload || patch.size == 0) continue;
    ok &= input.Skip(patch.size);
    out = std::ranges::copy(ticket_for(patch), out).out;
  }
  copy_up_to(TotalBytes(slices_));
  if (!ok || !message.ParseFromArray(remainder.get(), static_cast<int>(outline_.new_size))) {
    return Invalid("the bytes are not a well-formed ", message.GetDescriptor()->name());
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::codec
