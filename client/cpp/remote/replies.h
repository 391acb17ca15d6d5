#pragma once

#include <cstdint>
#include <vector>

#include "client/cpp/block_memory.h"
#include "client/cpp/remote/transport.h"
#include "proto/codec/decode.h"
#include "proto/codec/values.h"
#include "tdreduce/client.h"
#include "tdreduce/v1/service.pb.h"

// From the messages of the service to the types of the SDK.

namespace tdreduce {
inline namespace sdk {

// What a reply must hold.
struct ReplyForm {
  int64_t results = 0;
  int64_t gradients = 0;
  bool return_partial = false;
  bool validate_only = false;
};

// Keeps a fault in the reply from reading like one in the caller's input. Other errors, such as a
// lack of memory, stay as they are.
absl::Status BadReply(const Transport& transport, const absl::Status& error);

template <class Response>
absl::Status DecodeReply(codec::Slices bytes, BlockMemory& memory,
                         codec::Envelope<Response>& response) {
  const auto allocate = [&](int64_t size) { return memory(size); };
  return codec::Decode(bytes, {.allow_unknown = true}, allocate, response);
}

using ResultMessages = google::protobuf::RepeatedPtrField<v1::Result>;

// The results, and then the gradients.
absl::StatusOr<std::vector<Result>> ReadResults(const ResultMessages& results,
                                                const ResultMessages& gradients,
                                                const ReplyForm& form, codec::ValueReader& reader);
// `results` are as ReadResults gives them.
void SetResults(std::vector<Result> results, const ReplyForm& form, Reply& reply);
// The partial shares `reply.memory`.
absl::Status SetPartial(const v1::Partial& proto, codec::ValueReader& reader, Reply& reply);
Metrics ReadMetrics(const v1::Metrics& proto);

// For the unary RPCs that give results and no gradients.
absl::StatusOr<Reply> ReadUnaryReply(codec::Slices bytes, const ReplyForm& form);
absl::StatusOr<Capabilities> ReadCapabilities(codec::Slices bytes);

}  // namespace sdk
}  // namespace tdreduce
