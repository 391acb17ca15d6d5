#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/core/context.h"
#include "engine/core/request.h"
#include "proto/codec/envelope.h"
#include "proto/codec/values.h"
#include "server/handlers/call.h"
#include "server/handlers/file_inputs.h"
#include "tdreduce/partial.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {

// Turns the parts of one decoded message into the core's types. Their tensors are views of the
// payloads or of memory that the host holds for the piece, or are the placeholders of Files.
class RequestReader {
 public:
  // With `elements_optional`, a tensor that comes without elements gets a null `data`.
  RequestReader(const codec::Payloads& payloads, Call& call, bool elements_optional)
      : call_(call), allocate_{call.host}, values_(payloads, allocate_, elements_optional) {}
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
  // The Files that were read, or null if there were none.
  std::unique_ptr<FileInputs> TakeFiles() { return std::move(files_); }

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
  absl::StatusOr<Tensor> ReadIndex(const Proto& proto, FileInputs::Use use);

  absl::StatusOr<Value> ReadValue(const v1::Value& proto, FileInputs::Use use,
                                  std::string_view field = {});
  absl::StatusOr<Value> OpenFiles(const v1::Files& files, FileInputs::Use use);

  Call& call_;
  const PieceAllocator allocate_;
  codec::ValueReader values_;
  std::unique_ptr<FileInputs> files_;
};

}  // namespace tdreduce::server
