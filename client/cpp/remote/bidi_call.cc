#include "client/cpp/remote/bidi_call.h"

#include <utility>

namespace tdreduce {
inline namespace sdk {

BidiCall::BidiCall(const Transport& transport, const char* method, int64_t message_bytes,
                   const Deadline& deadline)
    : transport_(transport), deadline_(deadline) {
  transport.Prepare(message_bytes, deadline, *context_);
  call_ = transport.Stub().PrepareCall(&*context_, Transport::PathOf(method), &queue_);
  call_->StartCall(&writing_);
  call_->ReadInitialMetadata(&reading_);
}

BidiCall::~BidiCall() {
  if (!status_) context_->TryCancel();
  while (!has_ended()) {
    if (!TakeMessage()) Poll();
  }
  Finish().IgnoreError();
  // A call that has ended may hold its last message for as long as it exists.
  call_.reset();
  context_.reset();
  const std::future<void> released = std::exchange(in_use_, nullptr)->get_future();
  released.wait();
}

void BidiCall::Poll(absl::Time until) {
  void* tag = nullptr;
  bool ok = false;
  if (queue_.AsyncNext(&tag, &ok, absl::ToChronoTime(until)) != grpc::CompletionQueue::GOT_EVENT) {
    return;
  }
  if (tag == &writing_) {
    writing_ = ok && !is_closing_ ? Writing::kReady : Writing::kClosed;
  } else if (!ok) {
    reading_ = Reading::kEnded;
  } else if (reading_ == Reading::kHeaders) {
    is_admitted_ = context_->GetServerInitialMetadata().count("tdreduce-admitted") > 0;
    StartRead();
  } else {
    reading_ = Reading::kMessage;
  }
}

void BidiCall::StartRead() {
  reading_ = Reading::kBusy;
  call_->Read(&received_, &reading_);
}

std::optional<codec::ReceivedBytes> BidiCall::TakeMessage() {
  if (reading_ != Reading::kMessage) return std::nullopt;
  std::optional<codec::ReceivedBytes> message(std::in_place, received_);
  StartRead();
  return message;
}

void BidiCall::Write(codec::Encoded message, std::shared_ptr<const void> owner, bool is_last) {
  using Owners = std::pair<std::shared_ptr<const void>, std::shared_ptr<const void>>;
  const grpc::ByteBuffer bytes =
      codec::ToByteBuffer(std::move(message), std::make_shared<Owners>(in_use_, std::move(owner)));
  writing_ = Writing::kBusy;
  is_closing_ = is_last;
  call_->Write(bytes, is_last ? grpc::WriteOptions().set_last_message() : grpc::WriteOptions(),
               &writing_);
}

void BidiCall::Close() {
  writing_ = Writing::kBusy;
  is_closing_ = true;
  call_->WritesDone(&writing_);
}

absl::Status BidiCall::Finish() {
  if (status_) return *status_;
  while (is_writing()) Poll();
  grpc::Status status;
  writing_ = Writing::kBusy;
  is_closing_ = true;
  call_->Finish(&status, &writing_);
  while (is_writing()) Poll();
  return status_.emplace(transport_.Explain(status, *context_, deadline_));
}

}  // namespace sdk
}  // namespace tdreduce
