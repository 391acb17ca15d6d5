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

// Takes over the bytes of a received message, and frees them when it is destroyed.
class ReceivedBytes {
 public:
  ReceivedBytes() = default;
  explicit ReceivedBytes(grpc::ByteBuffer& buffer) {
    if (!buffer.Valid() || !buffer.Dump(&owners_).ok()) return;
    buffer.Clear();
    for (const grpc::Slice& slice : owners_) {
      views_.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
    }
  }
  ReceivedBytes(ReceivedBytes&&) = default;
  ReceivedBytes& operator=(ReceivedBytes&&) = default;

  Slices slices() const { return views_; }

 private:
  std::vector<grpc::Slice> owners_;
  std::vector<std::string_view> views_;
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
