#include "client/cpp/partial_bytes.h"

#include "client/cpp/block_memory.h"
#include "engine/support/status.h"
#include "proto/codec/decode.h"
#include "proto/codec/partials.h"
#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {

absl::StatusOr<codec::Encoded> EncodePartial(const Partial& partial) {
  codec::Envelope<v1::Partial> envelope;
  codec::WritePartial(partial, codec::Form::kBytes, envelope.message, envelope.payloads);
  return codec::Encode(envelope);
}

absl::StatusOr<std::string> SerializePartial(const PartialResult& partial) {
  TDREDUCE_ASSIGN_OR_RETURN(const codec::Encoded encoded, EncodePartial(partial.contents));
  std::string bytes;
  bytes.reserve(codec::TotalBytes(encoded.slices));
  for (const std::string_view slice : encoded.slices) bytes += slice;
  return bytes;
}

absl::StatusOr<PartialResult> ParsePartial(std::string_view bytes) {
  const auto memory = std::make_shared<BlockMemory>();
  const auto allocate = [&](int64_t size) { return (*memory)(size); };
  codec::Envelope<v1::Partial> envelope;
  const auto decode = [&](bool allow_unknown) {
    envelope.message.Clear();
    return codec::Decode({&bytes, 1}, {.allow_unknown = allow_unknown}, allocate, envelope);
  };
  // A field that this library would drop is refused, but a newer version is the better reason.
  const absl::Status status = decode(false);
  const bool is_newer =
      !status.ok() && decode(true).ok() && envelope.message.version() > kPartialVersion;
  if (!status.ok() && !is_newer) return Within("not a whole partial result", status);
  codec::ValueReader reader(envelope.payloads, allocate, /*elements_optional=*/false);
  TDREDUCE_ASSIGN_OR_RETURN(Partial partial, codec::ReadCheckedPartial(envelope.message, reader));
  return PartialResult{std::move(partial), memory};
}

}  // namespace sdk
}  // namespace tdreduce
