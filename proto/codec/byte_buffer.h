#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/codec/encode.h"
#include "proto/codec/slice_reader.h"

// Between the codec's slices and gRPC's. Header-only, so that the library does not link gRPC.
namespace tdreduce::codec {

// Takes over the bytes of a received message, and frees them when it is destroyed, on any thread.
class ReceivedBytes {
 public:
  ReceivedBytes() = default;
  explicit ReceivedBytes(grpc::ByteBuffer& buffer) : held_(std::make_unique<Held>()) {
    held_->buffer.Swap(&buffer);
    if (!held_->buffer.Valid() || !held_->buffer.Dump(&held_->slices).ok()) return;
    for (const grpc::Slice& slice : held_->slices) {
      held_->views.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
    }
  }

  Slices slices() const { return held_ ? Slices(held_->views) : Slices(); }

 private:
  // Freeing a received slice gives its memory back to gRPC's quota, which, when it is used up,
  // schedules work on the thread's execution context. A ByteBuffer sets one up as it is destroyed,
  // and a Slice does not. So `buffer` must hold the last references: it is destroyed last, and the
  // members are never assigned one by one.
  struct Held {
    grpc::ByteBuffer buffer;
    std::vector<grpc::Slice> slices;  // A short one holds its bytes inside itself.
    std::vector<std::string_view> views;
  };

  std::unique_ptr<Held> held_;
};

// Copies nothing. `payload_owner` is released, on any thread, once gRPC is done with the last
// slice, which may be after the call has ended.
inline grpc::ByteBuffer ToByteBuffer(Encoded encoded, std::shared_ptr<const void> payload_owner) {
  using Owners = std::pair<std::shared_ptr<const void>, std::unique_ptr<char[]>>;
  const auto owners =
      std::make_shared<Owners>(std::move(payload_owner), std::move(encoded.framing));
  const auto release = [](void* share) { delete static_cast<std::shared_ptr<Owners>*>(share); };
  std::vector<grpc::Slice> slices;
  slices.reserve(encoded.slices.size());
  for (const std::string_view slice : encoded.slices) {
    if (slice.empty()) continue;
    slices.emplace_back(const_cast<char*>(slice.data()), slice.size(), +release,
                        new std::shared_ptr<Owners>(owners));
  }
  return {slices.data(), slices.size()};
}

}  // namespace tdreduce::codec
