#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "client/cpp/remote/deadline.h"
#include "proto/codec/byte_buffer.h"
#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {

// Checks the address and the options before gRPC sees them, since it aborts on some wrong options
// and would send a token in clear text to any address.
absl::Status CheckConnection(const std::string& address, const ClientOptions& options);

// Moves bytes to a server and back: credentials, deadlines and retries, but no message types.
class Transport {
 public:
  // `options` must have passed CheckConnection.
  Transport(std::string address, const ClientOptions& options);

  // The deadline of a call that starts now. `timeout` replaces the client's.
  Deadline DeadlineAfter(std::optional<absl::Duration> timeout) const;

  // Calls a unary method of ReductionService, with retries. Returns only when gRPC has let go of
  // the request's slices.
  absl::StatusOr<codec::ReceivedBytes> Call(const char* method, codec::Slices request,
                                            const Deadline& deadline) const;

  // Repeats `attempt` while it gives UNAVAILABLE, as far as the options and the deadline allow.
  absl::Status Retry(const Deadline& deadline, absl::FunctionRef<absl::Status()> attempt) const;

  const std::string& address() const { return address_; }

 private:
  friend class BidiCall;

  static std::string PathOf(const char* method);
  grpc::GenericStub Stub() const { return grpc::GenericStub(channel_); }
  // Sets the deadline and the headers. One declares `message_bytes`, by which the server sets
  // memory aside before it reads.
  void Prepare(int64_t message_bytes, const Deadline& deadline, grpc::ClientContext& context) const;
  absl::Status Try(const char* method, const grpc::ByteBuffer& request, const Deadline& deadline,
                   grpc::ByteBuffer& response) const;
  void Pause(absl::Duration pause) const;
  // gRPC's status as the SDK gives it. Whatever is worth a retry becomes UNAVAILABLE.
  absl::Status Explain(const grpc::Status& status, const grpc::ClientContext& context,
                       const Deadline& deadline) const;

  const std::string address_;
  const ClientOptions options_;
  const std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace sdk
}  // namespace tdreduce
