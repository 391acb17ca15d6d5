#include "server/handlers/peer_sink.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/support/status.h"
#include "proto/codec/boxes.h"
#include "server/handlers/peer_source.h"
#include "server/handlers/results.h"

namespace tdreduce::server {
namespace {

// Stock gRPC clients take messages of up to 4 MiB.
constexpr int64_t kMaxResultsBytes = 2 << 20;

}  // namespace

int64_t PeerSink::max_data_bytes() const {
  const CallLimits& limits = call_.limits;
  return std::min({kMaxResultsBytes, limits.max_memory_bytes / 32,
                   limits.max_message_bytes - MaxBoxListBytes(limits) - codec::kBoxesFramingBytes});
}

// At most the queue of unsent messages and three more: one that has just joined it, one that waits
// to, and the small boxes being packed. Results that are smaller than that need less.
int64_t PeerSink::BufferBytesFor(std::span<const Result> results) const {
  int64_t bytes = 0;
  for (const Result& result : results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) {
      bytes += 2 * (leaf.bytes() + codec::MaxBoxWireBytes(std::ssize(leaf.shape)));
    });
  }
  return std::min(bytes,
                  CallHost::BlockCost(MessageStream::kMaxUnsentBytes + 3 * max_data_bytes()));
}

absl::Status PeerSink::Begin(std::span<const Result> results) {
  for (const Result& result : results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) { dtypes_.push_back(leaf.dtype); });
  }
  TDREDUCE_RETURN_IF_ERROR(call_.host.Reserve(BufferBytesFor(results), Lifetime::kCall));
  codec::Envelope<v1::ComputeResponse> response;
  WriteResults(results, first_gradient_, codec::Form::kBytes, *response.message.mutable_outline(),
               response.payloads);
  TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, codec::Encode(response));
  return messages_.Send(std::move(encoded), nullptr);
}

absl::Status PeerSink::Write(const core::TensorBox& box, const std::byte* elements) {
  const DType dtype = dtypes_[box.tensor];
  const auto* next = reinterpret_cast<const char*>(elements);
  return ForEachPart(box.box, dtype, max_data_bytes(), [&](const Box& part) {
    const std::string_view data(next, part.elements() * SizeOf(dtype));
    next += data.size();
    return std::ssize(data) > max_data_bytes() / 8 ? SendAlone(box.tensor, part, data)
                                                   : Pack(box.tensor, part, data);
  });
}

absl::Status PeerSink::SendAlone(int64_t tensor, const Box& box, std::string_view data) {
  TDREDUCE_ASSIGN_OR_RETURN(HostPool::Buffer buffer,
                            call_.engine.pool().Allocate(std::ssize(data)));
  const auto* const copy = static_cast<char*>(std::memcpy(buffer.data(), data.data(), data.size()));
  v1::Boxes boxes;
  codec::WriteBox(tensor, box, *boxes.add_boxes());
  return Send(boxes, {copy, data.size()}, std::make_shared<HostPool::Buffer>(std::move(buffer)));
}

absl::Status PeerSink::Pack(int64_t tensor, const Box& box, std::string_view data) {
  const int64_t list_bytes = codec::MaxBoxWireBytes(std::ssize(box.shape));
  if (packed_list_bytes_ + list_bytes > MaxBoxListBytes(call_.limits) ||
      std::ssize(packed_data_) + std::ssize(data) > max_data_bytes() / 2) {
    TDREDUCE_RETURN_IF_ERROR(Flush());
  }
  codec::WriteBox(tensor, box, *packed_boxes_.add_boxes());
  packed_list_bytes_ += list_bytes;
  packed_data_ += data;
  return absl::OkStatus();
}

absl::Status PeerSink::Flush() {
  if (packed_data_.empty()) return absl::OkStatus();
  // Copied, not moved: the copy holds no spare capacity, and the next pack reuses our buffer.
  const auto data = std::make_shared<const std::string>(packed_data_);
  absl::Status status = Send(packed_boxes_, *data, data);
  packed_boxes_.Clear();
  packed_list_bytes_ = 0;
  packed_data_.clear();
  return status;
}

absl::Status PeerSink::Send(const v1::Boxes& boxes, std::string_view data,
                            std::shared_ptr<const void> owner) {
  return messages_.Send(
      codec::EncodeBoxes(v1::ComputeResponse::kResultsFieldNumber, boxes, {&data, 1}),
      std::move(owner));
}

}  // namespace tdreduce::server
