#include "server/grpc/message_writer.h"

namespace tdreduce::server {
namespace {

// Includes gRPC's prefix of 5 bytes, so that even an empty message counts as unsent.
int64_t WireBytes(const grpc::ByteBuffer& message) {
  return static_cast<int64_t>(message.Length()) + 5;
}

}  // namespace

void MessageWriter::Write(grpc::ByteBuffer message) {
  const std::lock_guard lock(mutex_);
  if (is_stopped_) return;
  unsent_bytes_ += WireBytes(message);
  queued_.emplace_back().Swap(&message);
  if (!is_writing_) WriteNext();
}

bool MessageWriter::HasAtMost(int64_t unsent_bytes) const {
  const std::lock_guard lock(mutex_);
  return is_stopped_ || unsent_bytes_ <= unsent_bytes;
}

void MessageWriter::Stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  queued_.clear();
}

void MessageWriter::OnWriteDone(bool ok) {
  {
    const std::lock_guard lock(mutex_);
    unsent_bytes_ -= outgoing_bytes_;
    outgoing_.Clear();
    is_writing_ = false;
    is_stopped_ |= !ok;
    if (!is_stopped_ && !queued_.empty()) WriteNext();
  }
  task_.Wake();
}

void MessageWriter::WriteNext() {
  outgoing_.Swap(&queued_.front());
  queued_.pop_front();
  outgoing_bytes_ = WireBytes(outgoing_);
  is_writing_ = true;
  reactor_.StartWrite(&outgoing_);
}

}  // namespace tdreduce::server
