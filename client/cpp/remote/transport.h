#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <future>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "client/cpp/remote/deadline.h"
#include "proto/codec/byte_buffer.h"
#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {

// Moves bytes to a server and back: credentials, deadlines and retries, but no message types.
class Transport {
 public:
  class Upload;

  // `options` must have been checked: gRPC aborts on some that are wrong.
  Transport(std::string address, const ClientOptions& options);

  // Counted from now. `timeout` replaces the client's.
  Deadline DeadlineAfter(std::optional<absl::Duration> timeout) const;

  // Calls a method of ReductionService. Returns only when gRPC has let go of the request's slices.
  absl::StatusOr<codec::ReceivedBytes> Call(const char* method, codec::Encoded request,
                                            const Deadline& deadline) const;

  // Repeats `attempt` while it gives UNAVAILABLE, as far as the options and the deadline allow.
  absl::Status Retry(const Deadline& deadline, absl::FunctionRef<absl::Status()> attempt) const;

  const std::string& address() const { return address_; }

 private:
  void Prepare(const Deadline& deadline, grpc::ClientContext& context) const;
  absl::Status Try(const char* method, const grpc::ByteBuffer& request, const Deadline& deadline,
                   grpc::ByteBuffer& response) const;
  void Pause(absl::Duration pause) const;
  absl::Status Explain(const grpc::Status& status, const grpc::ClientContext& context,
                       const Deadline& deadline) const;

  const std::string address_;
  const ClientOptions options_;
  const std::shared_ptr<grpc::Channel> channel_;
};

// One attempt at a method that takes a stream. Once the call has failed, every function gives its
// error. Destruction cancels an unfinished call, and waits until gRPC has let go of all slices.
class Transport::Upload {
 public:
  Upload(const Transport& transport, const char* method, const Deadline& deadline);
  Upload(const Upload&) = delete;
  ~Upload();

  // Waits for the message before, and then only begins to send this one, so that the caller can
  // prepare the next meanwhile. `owner` is kept as long as the slices are.
  absl::Status Write(codec::Encoded message, std::shared_ptr<const void> owner);
  // Waits until gRPC has let go of all slices.
  absl::Status Flush();
  absl::StatusOr<codec::ReceivedBytes> Finish();

 private:
  enum class Reading : uint8_t { kNotStarted, kStarted, kDone };

  // Takes note of the next operation to complete, if one does in time.
  void Poll(absl::Time until);
  // Waits for the operation in progress, if any, but not for the read. False if it failed.
  bool Await();
  // The read is done when the server has answered or ended the call.
  void StartReading();
  // Takes the response and the status of a call to which nothing more will be written.
  void End();
  absl::Status AwaitOrEnd();
  void AwaitRelease();

  const Transport& transport_;
  const Deadline deadline_;
  grpc::CompletionQueue queue_;
  std::optional<grpc::ClientContext> context_{std::in_place};
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  bool pending_ = false;
  bool failed_ = false;
  Reading reading_ = Reading::kNotStarted;
  grpc::ByteBuffer response_;
  std::optional<absl::Status> outcome_;
  // Shared by all slices. The promise is broken, and its future ready, when the last is gone.
  std::shared_ptr<std::promise<void>> in_use_ = std::make_shared<std::promise<void>>();
};

}  // namespace sdk
}  // namespace tdreduce
