#include "server/handlers/call.h"

#include <algorithm>
#include <iterator>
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

// One core moves about half of what memory can, and a unary call's copy overlaps with nothing.
void CopyPayloads(const codec::Decoder& decoder, std::byte* block, cpu::Workers& copiers) {
  const int64_t bytes = decoder.block_bytes();
  const int64_t parts = std::min<int64_t>(bytes / kMinBytesPerCopier, copiers.threads());
  if (parts < 2) return decoder.CopyPayloads(block, 0, bytes);
  copiers.Run(parts, bytes, [&](int64_t begin, int64_t end) {
    decoder.CopyPayloads(block, bytes * begin / parts, bytes * end / parts);
  });
}

}  // namespace

// The pool rounds large sizes up by an eighth at most, and small ones to a cache line.
int64_t CallMemory::BlockCost(int64_t bytes) { return bytes + bytes / 8 + 128; }

absl::Status CallMemory::Reserve(int64_t bytes, Until until, const Cancellation& cancellation) {
  TDREDUCE_RETURN_IF_ERROR(account_.Grow(bytes, cancellation));
  HoldingFor(until).bytes += bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> CallMemory::Allocate(int64_t bytes, Until until,
                                                const Cancellation& cancellation) {
  TDREDUCE_RETURN_IF_ERROR(Reserve(BlockCost(bytes), until, cancellation));
  TDREDUCE_ASSIGN_OR_RETURN(HostPool::Buffer buffer, pool_.Allocate(bytes));
  return HoldingFor(until).buffers.emplace_back(std::move(buffer)).data();
}

void CallMemory::Handled() {
  scratch_.buffers = std::vector<HostPool::Buffer>();
  account_.Shrink(std::exchange(scratch_.bytes, 0));
}

void CallMemory::KeepUntilSent() {
  std::ranges::move(std::exchange(scratch_.buffers, {}), std::back_inserter(reply_.buffers));
  reply_.bytes += std::exchange(scratch_.bytes, 0);
}

absl::Status DecodeRequest(Call& call, const RawMessage& raw, google::protobuf::Message& message,
                           codec::Payloads& payloads) {
  TDREDUCE_ASSIGN_OR_RETURN(
      const codec::Decoder decoder,
      codec::Decoder::Scan(raw.slices, *message.GetDescriptor(), kRequestRules));
  const int64_t needed = CallMemory::BlockCost(decoder.block_bytes()) + decoder.overhead_bytes();
  if (needed > call.limits.max_memory_bytes) {
    return TooLarge("decoding the request needs ", needed, " bytes of memory; the limit is ",
                    call.limits.max_memory_bytes,
                    ". Tensors take least as data, not lists, and as few large leaves");
  }
  TDREDUCE_ASSIGN_OR_RETURN(
      std::byte* const block,
      call.memory.Allocate(decoder.block_bytes(), Until::kHandled, call.cancellation));
  TDREDUCE_RETURN_IF_ERROR(
      call.memory.Reserve(decoder.overhead_bytes(), Until::kHandled, call.cancellation));
  TDREDUCE_RETURN_IF_ERROR(decoder.ParseRest(block, message, payloads));
  CopyPayloads(decoder, block, raw.copiers);
  raw.release();
  return call.cancellation.Check();
}

}  // namespace tdreduce::server
