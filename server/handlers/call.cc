#include "server/handlers/call.h"

#include <algorithm>
#include <utility>

#include "engine/tensor/limits.h"
#include "proto/codec/decode.h"

namespace tdreduce::server {
namespace {

constexpr codec::WireRules kRequestRules = {
    .max_entries = kMaxEntries,
    .max_reductions = kMaxReductions,
    .max_nodes = kMaxNodes,
    .max_quantiles = kMaxQuantiles,
    .max_text_bytes = kMaxKeyBytes,
};

// A stream's usual chunks stay on one thread, since the others are busy receiving the next.
constexpr int64_t kMinBytesPerCopier = 4 << 20;

// Shares a large copy among threads: one core reaches only about half of memory's bandwidth, and a
// unary call has no other work to overlap it with.
void CopyPayloads(const codec::Decoder& decoder, std::byte* block, cpu::Workers& copiers) {
  const int64_t bytes = decoder.block_bytes();
  const int64_t parts = std::min<int64_t>(bytes / kMinBytesPerCopier, copiers.threads());
  if (parts < 2) return decoder.CopyPayloads(block, 0, bytes);
  copiers.Run(parts, bytes, [&](int64_t begin, int64_t end) {
    decoder.CopyPayloads(block, bytes * begin / parts, bytes * end / parts);
  });
}

}  // namespace

absl::Status DecodeRequest(Call& call, RawMessage raw, google::protobuf::Message& message,
                           codec::Payloads& payloads) {
  TDREDUCE_ASSIGN_OR_RETURN(
      const codec::Decoder decoder,
      codec::Decoder::Scan(raw.slices, *message.GetDescriptor(), kRequestRules));
  const int64_t needed = CallHost::BlockCost(decoder.block_bytes()) + decoder.overhead_bytes();
  if (needed > call.limits.max_memory_bytes) {
    return TooLarge("decoding the request needs ", needed, " bytes of memory; the limit is ",
                    call.limits.max_memory_bytes,
                    ". Tensors take least as data, not lists, and as few large leaves");
  }
  TDREDUCE_ASSIGN_OR_RETURN(std::byte* const block,
                            call.host.Allocate(decoder.block_bytes(), Lifetime::kPiece));
  TDREDUCE_RETURN_IF_ERROR(call.host.Reserve(decoder.overhead_bytes(), Lifetime::kPiece));
  TDREDUCE_RETURN_IF_ERROR(decoder.ParseRest(block, message, payloads));
  CopyPayloads(decoder, block, call.copiers);
  raw.owner.reset();
  return call.cancellation.Check();
}

absl::StatusOr<bool> ReceiveRequest(Call& call, MessageStream& messages,
                                    google::protobuf::Message& message, codec::Payloads& payloads) {
  TDREDUCE_ASSIGN_OR_RETURN(std::optional<RawMessage> raw, messages.Receive());
  if (!raw) return false;
  TDREDUCE_RETURN_IF_ERROR(DecodeRequest(call, *std::move(raw), message, payloads));
  return true;
}

}  // namespace tdreduce::server
