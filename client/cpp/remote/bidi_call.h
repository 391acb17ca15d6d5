#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <future>
#include <memory>
#include <optional>

#include "client/cpp/remote/transport.h"
#include "proto/codec/byte_buffer.h"

namespace tdreduce {
inline namespace sdk {

// One attempt at a method that streams both ways, driven by the caller's thread. It reads while it
// writes. Destruction cancels an unfinished call, and waits until gRPC has let go of all slices.
class BidiCall {
 public:
  // `message_bytes` is the size of the largest message that will be sent without the server asking
  // for it. The server sets that much memory aside.
  BidiCall(const Transport& transport, const char* method, int64_t message_bytes,
           const Deadline& deadline);
  BidiCall(const BidiCall&) = delete;
  ~BidiCall();

  // Waits until a write or a read is done, but not past `until`. One of them must be in progress.
  void Poll(absl::Time until = absl::InfiniteFuture());

  // Whether the server has said, in its headers, that it has room for the call.
  bool is_admitted() const { return is_admitted_; }
  // The next message, if it has come.
  std::optional<codec::ReceivedBytes> TakeMessage();
  // Whether no more messages will come.
  bool has_ended() const { return reading_ == Reading::kEnded; }

  bool is_writing() const { return writing_ == Writing::kBusy; }
  // After a write has failed this stays false, and the call soon ends.
  bool can_write() const { return writing_ == Writing::kReady; }
  // These two need `can_write`, and only begin. `owner` is kept as long as the slices are.
  void Write(codec::Encoded message, std::shared_ptr<const void> owner, bool is_last);
  void Close();
  // Whether gRPC has let go of all slices so far.
  bool is_released() const { return in_use_.use_count() == 1; }

  // The status of a call that has ended.
  absl::Status Finish();

 private:
  // Each operation's tag is the address of the state that it changes.
  enum class Reading : uint8_t { kHeaders, kBusy, kMessage, kEnded };
  enum class Writing : uint8_t { kReady, kBusy, kClosed };

  void StartRead();

  const Transport& transport_;
  const Deadline deadline_;
  grpc::CompletionQueue queue_;
  std::optional<grpc::ClientContext> context_{std::in_place};
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  Reading reading_ = Reading::kHeaders;
  Writing writing_ = Writing::kBusy;
  bool is_admitted_ = false;
  bool is_closing_ = false;
  grpc::ByteBuffer received_;
  std::optional<absl::Status> status_;
  // Shared by all slices. The promise is broken, and its future ready, when the last is gone.
  std::shared_ptr<std::promise<void>> in_use_ = std::make_shared<std::promise<void>>();
};

}  // namespace sdk
}  // namespace tdreduce
