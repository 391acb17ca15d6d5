#pragma once

#include <grpcpp/channel.h>

#include <memory>
#include <optional>
#include <string>

#include "proto/codec/byte_buffer.h"
#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {

// Moves bytes to a server and back: credentials, deadlines and retries, but no message types.
class Transport {
 public:
  // `options` must have been checked: gRPC aborts on some that are wrong.
  Transport(std::string address, const ClientOptions& options);

  // Calls a method of ReductionService. Returns only when gRPC has let go of the request's slices.
  absl::StatusOr<codec::ReceivedBytes> Call(const char* method, codec::Encoded request,
                                            std::optional<absl::Duration> timeout) const;

  const std::string& address() const { return address_; }

 private:
  struct Attempt {
    absl::Status status;
    grpc::ByteBuffer response;
    std::optional<absl::Duration> pushback;  // Set if the server is overloaded.
  };

  absl::StatusOr<codec::ReceivedBytes> Retry(const std::string& path,
                                             const grpc::ByteBuffer& request,
                                             absl::Duration timeout) const;
  Attempt Try(const std::string& path, const grpc::ByteBuffer& request, absl::Time deadline) const;
  void Pause(absl::Duration pause) const;
  absl::Status Explain(const Attempt& attempt, absl::Duration timeout) const;

  const std::string address_;
  const ClientOptions options_;
  const std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace sdk
}  // namespace tdreduce
