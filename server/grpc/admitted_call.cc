#include "server/grpc/admitted_call.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <new>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/support/status.h"
#include "proto/codec/byte_buffer.h"
#include "server/admission/overload.h"

namespace tdreduce::server {
namespace {

using grpc::ByteBuffer;

// An error is a few bytes; a peer that has not taken it by then has stopped reading.
constexpr std::chrono::seconds kErrorTimeout(5);
// How long a stream that has declared nothing is given room for a first message of any size. One
// that has not sent it by then is idle or slow, and must not keep that room from others.
constexpr std::chrono::milliseconds kUnsizedLease(500);
// The cost of checking and parsing one byte of a message, in the scheduler's unit of elements
// touched. Most of that time goes to lists and small fields.
constexpr double kWorkPerMessageByte = 0.5;

// Returns `handle()`, a StatusOr, with any exception turned into its error.
template <class Handle>
auto Guarded(Handle handle) -> decltype(handle()) {
  try {
    return handle();
  } catch (const std::bad_alloc&) {
    return TooLarge("the system refused memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

absl::Status Stalled(const char* cause, const char* what, std::chrono::duration<double> limit) {
  return WithCause(absl::DeadlineExceededError(
                       absl::StrCat(what, " within the server's limit of ", limit.count(), " s")),
                   cause);
}

}  // namespace

AdmittedCall::AdmittedCall(const Runtime& runtime, const Method& method,
                           grpc::CallbackServerContext& context)
    : runtime_(runtime),
      method_(method),
      context_(context),
      lifecycle_(runtime, method.name, context) {
  host_ = std::make_shared<BudgetedHost>(runtime.admission, task_, cancellation_,
                                         [this](double seconds) {
                                           record_.queue_seconds += seconds;
                                           stopwatch_.Skip(seconds);
                                         });
  runtime_.open_calls.Add(context_);
}

RawReactor* AdmittedCall::Start(const Runtime& runtime, const Method& method,
                                grpc::CallbackServerContext& context) {
  const std::shared_ptr<AdmittedCall> call(new AdmittedCall(runtime, method, context));
  call->self_ = call;
  if (!call->task_.Start([call] { call->End(Guarded([&] { return call->Handle(); })); })) {
    call->End(Overloaded(kQueueFull, "it has no room for another call"));
  }
  return call.get();
}

absl::StatusOr<ByteBuffer> AdmittedCall::Handle() {
  TDREDUCE_RETURN_IF_ERROR(lifecycle_.Authenticate());
  TDREDUCE_ASSIGN_OR_RETURN(const std::optional<int64_t> declared,
                            lifecycle_.DeclaredMessageBytes());
  is_declared_ = declared.has_value();
  unasked_bytes_ = declared.value_or(0);
  TDREDUCE_RETURN_IF_ERROR(CheckMessageSize(unasked_bytes_, "the call declares a message"));

  Call call{runtime_.engine,  runtime_.limits, cancellation_, *host_,
            runtime_.copiers, record_,         stopwatch_};
  if (runtime_.volume != nullptr) call.volume = ForCall(*runtime_.volume, call, task_);
  TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded last, method_.handle(call, *this));
  record_.encode_seconds += stopwatch_.Lap();
  TDREDUCE_RETURN_IF_ERROR(AwaitUnsent(0));
  return codec::ToByteBuffer(std::move(last), host_);
}

void AdmittedCall::End(absl::StatusOr<ByteBuffer> last_message) {
  reader_.Stop();
  writer_.Stop();
  status_ = last_message.status();
  host_->EndHandler(/*has_sent=*/status_.ok() || record_.messages_sent > 0);
  runtime_.open_calls.CutOffAfter(context_,
                                  status_.ok() ? runtime_.transfer_timeout : kErrorTimeout);
  const grpc::Status status = lifecycle_.Conclude(status_);
  if (!status.ok()) return Finish(status);
  last_message_.Swap(&*last_message);
  ++record_.messages_sent;
  StartWriteAndFinish(&last_message_, grpc::WriteOptions(), status);
}

void AdmittedCall::OnCancel() {
  cancellation_.Cancel();
  task_.Wake();
}

void AdmittedCall::OnDone() {
  const std::shared_ptr<AdmittedCall> self = std::move(self_);
  // Records what the client saw. An error of ours stands, since gRPC also reports a cancellation
  // when a call fails while its client is still sending. But not one that followed a close: a read
  // cannot tell a client that has vanished from one that closed its side.
  if (context_.IsCancelled() && (status_.ok() || saw_close_)) {
    cancellation_.Cancel();
    status_ = cancellation_.Check();
  }
  if (absl::IsCancelled(status_) && !is_declared_ && reader_.is_expecting() &&
      unasked_messages_ == 0) {
    runtime_.metrics.CallReset(Reset::kBrokenUpload);
  }
  lifecycle_.Ended(status_, record_);
  last_message_.Clear();
  host_.reset();
  if (runtime_.open_calls.Remove(context_)) runtime_.metrics.CallReset(Reset::kUnreadReply);
}

absl::Status AdmittedCall::ExpectChunks() {
  has_chunks_ = true;
  task_.SetReceiving();
  TDREDUCE_RETURN_IF_ERROR(host_->StartStream(unasked_bytes_));
  // It tells a client that reads while it writes that its chunks are now safe to send. Headers
  // alone would not, since a refusal has them too.
  if (method_.kind == MethodKind::kBidiStream && record_.messages_sent == 0) {
    context_.AddInitialMetadata("tdreduce-admitted", "1");
    StartSendInitialMetadata();
  }
  return absl::OkStatus();
}

void AdmittedCall::ExpectAnswer(int64_t bytes) {
  task_.SetReceiving();
  reader_.ExpectAnswer(bytes);
}

absl::StatusOr<std::optional<RawMessage>> AdmittedCall::Receive() {
  if (!reader_.is_expecting()) TDREDUCE_RETURN_IF_ERROR(ExpectUnasked());
  const bool in_time = AwaitPeer([this] { return reader_.is_ready(); }, runtime_.transfer_timeout,
                                 record_.upload_seconds);
  TDREDUCE_RETURN_IF_ERROR(cancellation_.Check());
  if (!in_time) {
    return Stalled(kSlowUpload,
                   method_.kind == MethodKind::kUnary
                       ? "the request did not arrive"
                       : "the stream stalled: its next message did not arrive",
                   runtime_.transfer_timeout);
  }
  MessageReader::Message message;
  saw_close_ = !reader_.Take(message);
  if (saw_close_) return std::nullopt;
  ++record_.messages_received;
  return Accept(message);
}

// Holds room for the next message, as well as its size can be told, and starts to read it.
absl::Status AdmittedCall::ExpectUnasked() {
  const bool is_request = unasked_messages_ == 0;
  arriving_bytes_ = is_request || has_chunks_ ? unasked_bytes_ : 0;
  // The request of a client stream is a header without elements.
  const bool may_be_large = is_request ? method_.kind != MethodKind::kClientStream
                                       : has_chunks_ && unasked_messages_ == 1;
  if (!is_declared_ && may_be_large) return ExpectUnsized();
  TDREDUCE_RETURN_IF_ERROR(
      host_->HoldMessages(in_hand_bytes_ + arriving_bytes_, is_request ? arriving_bytes_ : 0));
  reader_.ExpectUnasked();
  return absl::OkStatus();
}

// Holds room for the largest message allowed, and starts to read. A stream loses that room after
// kUnsizedLease, and its message is then charged when it comes.
absl::Status AdmittedCall::ExpectUnsized() {
  const bool is_stream = method_.kind != MethodKind::kUnary;
  TDREDUCE_RETURN_IF_ERROR(host_->HoldUnsizedMessage(is_stream));
  reader_.ExpectUnasked();
  const auto has_come = [this] { return reader_.is_ready(); };
  if (!is_stream || AwaitPeer(has_come, kUnsizedLease, record_.upload_seconds)) {
    return absl::OkStatus();
  }
  return host_->HoldMessages(in_hand_bytes_);
}

// Charges a message at its true size. One that is larger than expected may have to wait for that.
absl::StatusOr<RawMessage> AdmittedCall::Accept(MessageReader::Message& message) {
  const auto bytes = static_cast<int64_t>(message.buffer.Length());
  TDREDUCE_RETURN_IF_ERROR(CheckMessageSize(bytes, "received a message"));
  const int64_t charged = std::max<int64_t>(bytes - message.reserved_bytes, 0);
  in_hand_bytes_ += charged;
  const std::shared_ptr<const codec::ReceivedBytes> received(
      new codec::ReceivedBytes(message.buffer), [this, charged](const codec::ReceivedBytes* held) {
        delete held;
        in_hand_bytes_ -= charged;
        host_->DropMessage(charged);
      });

  bool reads_ahead = false;
  if (!message.is_answer) {
    ++unasked_messages_;
    if (has_chunks_) unasked_bytes_ = std::max(unasked_bytes_, bytes);
    // The next chunk arrives while this one is worked on, unless two would be too much memory.
    reads_ahead = has_chunks_ && unasked_bytes_ <= runtime_.limits.max_memory_bytes / 8;
    arriving_bytes_ = reads_ahead ? unasked_bytes_ : 0;
  }
  TDREDUCE_RETURN_IF_ERROR(host_->HoldMessages(in_hand_bytes_ + arriving_bytes_, charged));
  if (reads_ahead) reader_.ExpectUnasked();
  TDREDUCE_RETURN_IF_ERROR(host_->BeforeRun(static_cast<double>(charged) * kWorkPerMessageByte));
  return RawMessage{received->slices(), received};
}

absl::Status AdmittedCall::CheckMessageSize(int64_t bytes, const char* subject) const {
  if (bytes <= runtime_.limits.max_message_bytes) return absl::OkStatus();
  // Worded like gRPC's own error, so that clients see one text whichever of the two refuses.
  return TooLarge(subject, " larger than max (", bytes, " vs. ", runtime_.limits.max_message_bytes,
                  "); see the server's --max_message_mb");
}

absl::Status AdmittedCall::Send(codec::Encoded message, std::shared_ptr<const void> owner) {
  TDREDUCE_RETURN_IF_ERROR(AwaitUnsent(kMaxUnsentBytes));
  // The message may outlive the call, and its memory stays charged as long.
  using Owners = std::pair<std::shared_ptr<BudgetedHost>, std::shared_ptr<const void>>;
  writer_.Write(
      codec::ToByteBuffer(std::move(message), std::make_shared<Owners>(host_, std::move(owner))));
  ++record_.messages_sent;
  return absl::OkStatus();
}

absl::Status AdmittedCall::AwaitUnsent(int64_t at_most_bytes) {
  const bool in_time = AwaitPeer([&] { return writer_.HasAtMost(at_most_bytes); },
                                 runtime_.transfer_timeout, record_.encode_seconds);
  TDREDUCE_RETURN_IF_ERROR(cancellation_.Check());
  return in_time ? absl::OkStatus()
                 : Stalled(kSlowDownload, "the client did not take the server's messages",
                           runtime_.transfer_timeout);
}

// Waits for `is_done` or a cancellation, and returns false if `timeout` comes first. The wait is
// added to `phase`, and left out of the stopwatch's lap.
bool AdmittedCall::AwaitPeer(absl::FunctionRef<bool()> is_done, Task::Clock::duration timeout,
                             double& phase) {
  Stopwatch waiting;
  const bool in_time =
      task_.Await([&] { return is_done() || !cancellation_.Check().ok(); }, timeout);
  const double seconds = waiting.Lap();
  phase += seconds;
  stopwatch_.Skip(seconds);
  return in_time;
}

}  // namespace tdreduce::server
