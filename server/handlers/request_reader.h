#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/core/context.h"
#include "engine/core/request.h"
#include "proto/codec/envelope.h"
#include "proto/codec/values.h"
#include "tdreduce/partial.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {

// Turns the parts of one decoded message into the core's types. Their tensors are views of the
// payloads, or of memory that the host holds for the piece.
class RequestReader {
 public:
  // With `elements_optional`, a tensor that comes without elements gets a null `data`.
  RequestReader(const codec::Payloads& payloads, core::Host& host, bool elements_optional)
      : allocate_{host}, values_(payloads, allocate_, elements_optional) {}
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;

  absl::StatusOr<core::Request> Read(const v1::ReduceRequest& proto);
  absl::StatusOr<core::Request> Read(const v1::SegmentReduceRequest& proto);
  absl::StatusOr<core::Request> Read(const v1::ScatterReduceRequest& proto);
  absl::StatusOr<core::Request> Read(const v1::EvaluateRequest& proto);
  // A ReduceRequest without reductions.
  absl::StatusOr<core::Request> Read(const v1::StreamChunk& proto);
  absl::StatusOr<Partial> Read(const v1::Partial& proto);

  // Whether some tensor read so far had its elements in a list.
  bool saw_lists() const { return values_.saw_lists(); }

 private:
  struct PieceAllocator {
    core::Host& host;

    absl::StatusOr<std::byte*> operator()(int64_t bytes) const {
      return host.Allocate(bytes, Lifetime::kPiece);
    }
  };

  template <class Proto>
  absl::StatusOr<core::ReduceRequest> ReadReduce(const Proto& proto);
  template <class Proto>
  absl::StatusOr<Tensor> ReadIndex(const Proto& proto);

  const PieceAllocator allocate_;
  codec::ValueReader values_;
};

}  // namespace tdreduce::server
