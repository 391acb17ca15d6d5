#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <deque>
#include <mutex>

#include "server/admission/scheduler.h"
#include "server/grpc/runtime.h"

namespace tdreduce::server {

// Reads the messages of a call that there is memory for, and no others: flow control keeps the rest
// at the client. It wakes the call's task as each one arrives. Thread-safe.
class MessageReader {
 public:
  struct Message {
    grpc::ByteBuffer buffer;
    int64_t reserved_bytes = 0;  // What the handler has reserved for it, if it is an answer.
    bool is_answer = false;
  };

  MessageReader(RawReactor& reactor, Task& task) : reactor_(reactor), task_(task) {}

  // Each lets one more message be read. Answers are taken to come first.
  void ExpectAnswer(int64_t bytes);
  void ExpectUnasked();

  // Whether a message that is expected has yet to be taken.
  bool is_expecting() const;
  // Whether Take may be called: a message has arrived, or no more will.
  bool is_ready() const;
  // Returns false if the client has closed its side, or the call is over.
  bool Take(Message& message);

  // Starts no more reads, and frees what has arrived.
  void Stop();
  void OnReadDone(bool ok);

 private:
  enum class ReadState : uint8_t { kIdle, kReading, kClosed };

  void ReadIfDue();

  RawReactor& reactor_;
  Task& task_;
  mutable std::mutex mutex_;
  ReadState state_ = ReadState::kIdle;
  grpc::ByteBuffer incoming_;  // gRPC's during a read.
  std::deque<grpc::ByteBuffer> arrived_;
  int64_t arrived_bytes_ = 0;
  std::deque<int64_t> answers_;  // The most bytes of each answer that is not yet taken.
  int64_t answer_bytes_ = 0;
  bool expects_unasked_ = false;
};

}  // namespace tdreduce::server
