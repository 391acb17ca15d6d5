#include "server/grpc/stream_call.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/codec/byte_buffer.h"
#include "server/handlers/reduce_stream.h"

namespace tdreduce::server {
namespace {

using grpc::ByteBuffer;

const std::string kMethod = kReduceStream;
// What a stream is taken to send until it sends more.
constexpr int64_t kUsualChunkBytes = 4 << 20;

// One streaming call. It waits at the streams' own gate for a place, and with that gets a thread
// that reads like a plain loop: it may wait for its client or for memory, and delays no other call.
//
// It takes no room from unary uploads. The one message that gRPC receives while the thread works on
// the one before is charged to the call's own memory, at the size of the largest so far.
class StreamCall final : public AdmittedCall, public MessageReader {
 public:
  StreamCall(const Runtime& runtime, grpc::CallbackServerContext& context)
      : AdmittedCall(runtime, runtime.stream_gate, kMethod, context) {}

 private:
  enum class ReadState : uint8_t { kNone, kAskedFor, kArrived, kClosed };

  void OnAdmitted() override {
    {
      const std::lock_guard lock(mutex_);
      if (stage_ != Stage::kWaiting) return;
      stage_ = Stage::kWorking;
    }
    runtime_.stream_gate.Hold(*this, 1);
    runtime_.streams.Submit([this, self = shared_from_this()] { Work(); });
  }

  void OnCancel() override {
    AdmittedCall::OnCancel();
    const std::lock_guard lock(mutex_);
    read_state_changed_.notify_one();
  }

  void OnReadDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    read_state_ = ok ? ReadState::kArrived : ReadState::kClosed;
    read_state_changed_.notify_one();
  }

  void Work() {
    record_.queue_seconds += stopwatch_.Lap();
    Reply(Guarded([this] { return Handle(); }));
  }

  absl::StatusOr<ByteBuffer> Handle() {
    const auto memory =
        std::make_shared<CallMemory>(runtime_.budget, runtime_.engine.pool(), /*fast_lane=*/false);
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
    ReadAhead();
    ByteBuffer buffer;
    TDREDUCE_ASSIGN_OR_RETURN(const bool came, AwaitMessage(buffer));
    record_.upload_seconds += stopwatch_.Lap();
    if (!came) return false;
    ++record_.messages_received;

    const auto bytes = static_cast<int64_t>(buffer.Length());
    codec::ReceivedBytes received(buffer);
    TDREDUCE_RETURN_IF_ERROR(ExpectUpTo(bytes, call));
    // Unless two such messages are too much memory, the next arrives even while this is decoded.
    if (bytes <= runtime_.limits.max_memory_bytes / 8) {
      TDREDUCE_RETURN_IF_ERROR(call.memory.Reserve(bytes, Until::kHandled, cancellation_));
      ReadAhead();
    }
    const auto release = [&] {
      received = {};
      ReadAhead();
    };
    TDREDUCE_RETURN_IF_ERROR(
        DecodeRequest(call, {received.slices(), runtime_.copiers, release}, message, payloads));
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

  void ReadAhead() {
    const std::lock_guard lock(mutex_);
    if (read_state_ != ReadState::kNone) return;
    read_state_ = ReadState::kAskedFor;
    StartRead(&request_);
  }

  absl::StatusOr<bool> AwaitMessage(ByteBuffer& buffer) {
    std::unique_lock lock(mutex_);
    const bool in_time = read_state_changed_.wait_for(lock, runtime_.transfer_timeout, [this] {
      return read_state_ != ReadState::kAskedFor || !cancellation_.Check().ok();
    });
    TDREDUCE_RETURN_IF_ERROR(cancellation_.Check());
    if (!in_time) {
      return absl::DeadlineExceededError(absl::StrCat(
          "the stream stalled: its next message did not arrive within the server's limit of ",
          std::chrono::duration<double>(runtime_.transfer_timeout).count(), " s"));
    }
    saw_close_ = read_state_ == ReadState::kClosed;
    if (saw_close_) return false;
    buffer.Swap(&request_);
    read_state_ = ReadState::kNone;
    return true;
  }

  // A read cannot tell a client that has vanished from one that closed its side.
  bool EndedEarly(const absl::Status& /*status*/) const override { return !saw_close_; }

  std::condition_variable read_state_changed_;
  ReadState read_state_ =
      ReadState::kNone;  // Under `mutex_`. The others belong to the working thread.
  int64_t expected_bytes_ = 0;
  bool saw_close_ = false;
};

}  // namespace

RawReactor* StartStreamCall(const Runtime& runtime, grpc::CallbackServerContext& context) {
  return std::make_shared<StreamCall>(runtime, context)->Start();
}

}  // namespace tdreduce::server
