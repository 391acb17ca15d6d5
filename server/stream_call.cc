#include "server/stream_call.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/codec/byte_buffer.h"
#include "server/call_frame.h"
#include "server/reduce_stream.h"

namespace tdreduce::server {
namespace {

using grpc::ByteBuffer;

// What a stream is taken to send until it sends more.
constexpr int64_t kUsualChunkBytes = 4 << 20;

// One streaming call. It waits at the streams' own gate for a place, and with that gets a thread
// that reads like a plain loop: it may wait for its client or for memory, and delays no other call.
//
// It takes no room from unary uploads. The one message that gRPC receives while the thread works on
// the one before is charged to the call's own memory, at the size of the largest so far.
//
// The gate is never called with `mutex_` held.
class StreamCall final : public RawReactor,
                         public Gate::Visitor,
                         public Inbox,
                         public std::enable_shared_from_this<StreamCall> {
 public:
  StreamCall(const Runtime& runtime, grpc::CallbackServerContext& context)
      : runtime_(runtime),
        context_(context),
        frame_(runtime, method_, context),
        cancellation_(frame_.Deadline()) {}

  RawReactor* Start() {
    self_ = shared_from_this();
    if (const absl::Status status = frame_.Authenticate(); status.ok()) {
      runtime_.stream_gate.Enter(self_);
    } else {
      OnRefused(status);
    }
    return this;
  }

 private:
  enum class Stage : uint8_t { kWaiting, kWorking, kFinished, kDone };
  enum class Mail : uint8_t { kNone, kAskedFor, kArrived, kClosed };

  void OnAdmitted() override {
    {
      const std::lock_guard lock(mutex_);
      if (stage_ != Stage::kWaiting) return;
      stage_ = Stage::kWorking;
    }
    runtime_.stream_gate.Hold(*this, 1);
    runtime_.streams.Submit([self = shared_from_this()] { self->Work(); });
  }

  void OnRefused(const absl::Status& status) override {
    const std::lock_guard lock(mutex_);
    if (stage_ == Stage::kWaiting) Fail(status);
  }

  void OnStuck() override {
    const std::lock_guard lock(mutex_);
    if (stage_ == Stage::kFinished) context_.TryCancel();
  }

  void OnCancel() override {
    cancellation_.Cancel();
    const std::lock_guard lock(mutex_);
    if (stage_ == Stage::kWaiting) Fail(cancellation_.Check());
    mail_changed_.notify_one();
  }

  void OnReadDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    mail_ = ok ? Mail::kArrived : Mail::kClosed;
    mail_changed_.notify_one();
  }

  void Work() {
    record_.queue_seconds += stopwatch_.Lap();
    absl::StatusOr<ByteBuffer> reply = Guarded([this] { return Handle(); });
    record_.encode_seconds = stopwatch_.Lap();
    runtime_.stream_gate.StartReply(*this);

    const std::lock_guard lock(mutex_);
    if (!reply.ok()) return Fail(reply.status());
    reply_.Swap(&*reply);
    record_.messages_sent = 1;
    stage_ = Stage::kFinished;
    StartWriteAndFinish(&reply_, grpc::WriteOptions(), frame_.Conclude(absl::OkStatus()));
  }

  absl::StatusOr<ByteBuffer> Handle() {
    const auto memory =
        std::make_shared<CallMemory>(runtime_.budget, runtime_.engine.pool(), /*brief=*/false);
    Call call{runtime_.engine, runtime_.limits, cancellation_, *memory, record_, stopwatch_};
    TDREDUCE_RETURN_IF_ERROR(
        ExpectUpTo(std::min(kUsualChunkBytes, runtime_.limits.max_memory_bytes / 16), call));
    TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, ReduceStream(call, *this));
    memory->Handled();
    return codec::ToByteBuffer(std::move(encoded), memory);
  }

  absl::StatusOr<bool> Receive(Call& call, google::protobuf::Message& message,
                               codec::Payloads& payloads) override {
    call.memory.Handled();
    AskForMail();
    ByteBuffer mail;
    TDREDUCE_ASSIGN_OR_RETURN(const bool came, AwaitMail(mail));
    record_.upload_seconds += stopwatch_.Lap();
    if (!came) return false;
    ++record_.messages_received;

    const auto bytes = static_cast<int64_t>(mail.Length());
    codec::ReceivedBytes received(mail);
    TDREDUCE_RETURN_IF_ERROR(ExpectUpTo(bytes, call));
    // Unless two such messages are too much memory, the next arrives even while this is decoded.
    if (bytes <= runtime_.limits.max_memory_bytes / 8) {
      TDREDUCE_RETURN_IF_ERROR(call.memory.Reserve(bytes, Until::kHandled, cancellation_));
      AskForMail();
    }
    const auto release = [&] {
      received = {};
      AskForMail();
    };
    TDREDUCE_RETURN_IF_ERROR(DecodeRequest(call, {received.slices(), release}, message, payloads));
    record_.decode_seconds += stopwatch_.Lap();
    return true;
  }

  absl::Status ExpectUpTo(int64_t bytes, Call& call) {
    if (bytes <= expected_bytes_) return absl::OkStatus();
    const int64_t more = bytes - std::exchange(expected_bytes_, bytes);
    absl::Status status = call.memory.Reserve(more, Until::kSent, cancellation_);
    record_.queue_seconds += stopwatch_.Lap();
    return status;
  }

  void AskForMail() {
    const std::lock_guard lock(mutex_);
    if (mail_ != Mail::kNone) return;
    mail_ = Mail::kAskedFor;
    StartRead(&incoming_);
  }

  absl::StatusOr<bool> AwaitMail(ByteBuffer& mail) {
    std::unique_lock lock(mutex_);
    const bool in_time = mail_changed_.wait_for(lock, runtime_.transfer_timeout, [this] {
      return mail_ != Mail::kAskedFor || !cancellation_.Check().ok();
    });
    TDREDUCE_RETURN_IF_ERROR(cancellation_.Check());
    if (!in_time) {
      return absl::DeadlineExceededError(absl::StrCat(
          "the stream stalled: its next message did not arrive within the server's limit of ",
          std::chrono::duration<double>(runtime_.transfer_timeout).count(), " s"));
    }
    saw_close_ = mail_ == Mail::kClosed;
    if (saw_close_) return false;
    mail.Swap(&incoming_);
    mail_ = Mail::kNone;
    return true;
  }

  // Requires `mutex_`.
  void Fail(const absl::Status& status) {
    status_ = status;
    stage_ = Stage::kFinished;
    Finish(frame_.Conclude(status));
  }

  void OnDone() override {
    const std::shared_ptr<StreamCall> self = std::move(self_);
    {
      const std::lock_guard lock(mutex_);
      stage_ = Stage::kDone;
    }
    // gRPC calls it a cancellation too if we end the call while the client is sending. And a read
    // cannot tell a client that has vanished from one that closed its side.
    if (context_.IsCancelled() && (status_.ok() || saw_close_)) {
      cancellation_.Cancel();
      status_ = cancellation_.Check();
    }
    frame_.Ended(status_, record_);
    incoming_.Clear();
    reply_.Clear();
    runtime_.stream_gate.Leave(*this);
  }

  const Runtime& runtime_;
  const std::string method_ = kReduceStream;
  grpc::CallbackServerContext& context_;  // Gone after OnDone.
  CallFrame frame_;
  Cancellation cancellation_;
  std::shared_ptr<StreamCall> self_;  // gRPC's share.

  std::mutex mutex_;
  std::condition_variable mail_changed_;
  Stage stage_ = Stage::kWaiting;
  Mail mail_ = Mail::kNone;
  ByteBuffer incoming_;  // gRPC's while mail is asked for.

  // These pass from thread to thread with the stage.
  absl::Status status_;
  CallRecord record_;
  Stopwatch stopwatch_;
  int64_t expected_bytes_ = 0;
  bool saw_close_ = false;
  ByteBuffer reply_;
};

}  // namespace

RawReactor* StartStreamCall(const Runtime& runtime, grpc::CallbackServerContext& context) {
  return std::make_shared<StreamCall>(runtime, context)->Start();
}

}  // namespace tdreduce::server
