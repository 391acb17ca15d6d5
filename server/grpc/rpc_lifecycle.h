#pragma once

#include <grpcpp/server_context.h>

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/support/cancellation.h"
#include "server/grpc/runtime.h"
#include "server/telemetry/call_record.h"

namespace tdreduce::server {

// The beginning and end that all calls share, whatever their kind: the headers, the
// status and its trailers, the metrics and the log.
class RpcLifecycle {
 public:
  // The arguments must outlive the call to Ended.
  RpcLifecycle(const Runtime& runtime, const std::string& method,
               grpc::CallbackServerContext& context);

  absl::Status Authenticate() const;
  // The size of the largest message that the client will send unasked, if it has said.
  absl::StatusOr<std::optional<int64_t>> DeclaredMessageBytes() const;
  Cancellation::Clock::time_point Deadline() const;

  // Sets the trailers, and returns what to finish the call with. To be called once.
  grpc::Status Conclude(const absl::Status& status);

  // Records the call, with the status that the client saw.
  void Ended(const absl::Status& status, const CallRecord& record);

 private:
  const Runtime& runtime_;
  const std::string& method_;
  grpc::CallbackServerContext& context_;
  const std::string request_id_;
  const std::string traceparent_;
  const std::string peer_ = context_.peer();  // Copied, since a cancelled call loses it.
  Stopwatch stopwatch_;
};

}  // namespace tdreduce::server
