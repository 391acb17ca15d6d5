#include "server/grpc/message_reader.h"

namespace tdreduce::server {

void MessageReader::ExpectAnswer(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  answers_.push_back(bytes);
  answer_bytes_ += bytes;
  ReadIfDue();
}

void MessageReader::ExpectUnasked() {
  const std::lock_guard lock(mutex_);
  expects_unasked_ = true;
  ReadIfDue();
}

bool MessageReader::is_expecting() const {
  const std::lock_guard lock(mutex_);
  return expects_unasked_ || !answers_.empty();
}

bool MessageReader::is_ready() const {
  const std::lock_guard lock(mutex_);
  return !arrived_.empty() || state_ == ReadState::kClosed;
}

bool MessageReader::Take(Message& message) {
  const std::lock_guard lock(mutex_);
  if (arrived_.empty()) return false;
  message.buffer.Swap(&arrived_.front());
  arrived_.pop_front();
  arrived_bytes_ -= static_cast<int64_t>(message.buffer.Length());
  message.is_answer = !answers_.empty();
  if (message.is_answer) {
    message.reserved_bytes = answers_.front();
    answer_bytes_ -= answers_.front();
    answers_.pop_front();
  } else {
    expects_unasked_ = false;
  }
  ReadIfDue();
  return true;
}

void MessageReader::Stop() {
  const std::lock_guard lock(mutex_);
  state_ = ReadState::kClosed;
  arrived_.clear();
}

void MessageReader::OnReadDone(bool ok) {
  {
    const std::lock_guard lock(mutex_);
    if (!ok || state_ == ReadState::kClosed) {
      state_ = ReadState::kClosed;
      incoming_.Clear();
    } else {
      state_ = ReadState::kIdle;
      arrived_bytes_ += static_cast<int64_t>(incoming_.Length());
      arrived_.emplace_back().Swap(&incoming_);
      ReadIfDue();
    }
  }
  task_.Wake();
}

void MessageReader::ReadIfDue() {
  const size_t expected = answers_.size() + (expects_unasked_ ? 1 : 0);
  if (state_ != ReadState::kIdle || arrived_.size() >= expected || arrived_bytes_ > answer_bytes_) {
    return;
  }
  state_ = ReadState::kReading;
  reactor_.StartRead(&incoming_);
}

}  // namespace tdreduce::server
