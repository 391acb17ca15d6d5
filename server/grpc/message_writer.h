#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <deque>
#include <mutex>

#include "server/admission/scheduler.h"
#include "server/grpc/runtime.h"

namespace tdreduce::server {

// Gives the messages of a call to gRPC, which takes one at a time. It wakes the call's task as each
// one leaves. Thread-safe.
class MessageWriter {
 public:
  MessageWriter(RawReactor& reactor, Task& task) : reactor_(reactor), task_(task) {}

  void Write(grpc::ByteBuffer message);
  // Whether at most this much has yet to leave. It also holds once the call has broken.
  bool HasAtMost(int64_t unsent_bytes) const;

  // Starts no more writes, and frees what is queued.
  void Stop();
  void OnWriteDone(bool ok);

 private:
  void WriteNext();

  RawReactor& reactor_;
  Task& task_;
  mutable std::mutex mutex_;
  std::deque<grpc::ByteBuffer> queued_;
  grpc::ByteBuffer outgoing_;  // gRPC's during a write.
  int64_t outgoing_bytes_ = 0;
  int64_t unsent_bytes_ = 0;
  bool is_writing_ = false;
  bool is_stopped_ = false;
};

}  // namespace tdreduce::server
