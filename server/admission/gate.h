#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"

namespace tdreduce::server {

// Decides when a call may read a message, so that the bytes that gRPC buffers stay within a
// capacity. A message's size is unknown until it has arrived, so each upload reserves the largest.
//
// For the same reason a small call cannot be told from a large one while it waits. Two rules keep
// it moving. The queue is served from both ends in turn, so a newcomer need not sit out a backlog.
// And while calls wait, the newest of several uploads is given only a short time, so stalled
// senders cannot hold every place, yet slow ones that came first do finish.
//
// Thread-safe. Visitors are called with no lock held, possibly before Enter returns.
class Gate {
 public:
  using Clock = std::chrono::steady_clock;

  struct Options {
    int64_t capacity_bytes = 0;  // At least twice `max_message_bytes`.
    int64_t max_message_bytes = 0;
    int64_t max_waiting = 0;
    Clock::duration max_wait = std::chrono::seconds(30);
    Clock::duration transfer_timeout = std::chrono::seconds(60);  // For one message, either way.
    Clock::duration contended_upload_timeout = std::chrono::seconds(2);
    std::function<Clock::time_point()> now = Clock::now;
  };

  class Visitor {
   public:
    virtual ~Visitor() = default;
    // It may read one message.
    virtual void OnAdmitted() = 0;
    // It should end with this status, unless its message has arrived meanwhile.
    virtual void OnRefused(const absl::Status& status) = 0;
    // Its peer takes neither the reply nor the refusal, and should be cut off.
    virtual void OnStuck() = 0;
  };

  struct Load {
    int64_t calls = 0;  // That have entered and not left.
    int64_t waiting = 0;
    int64_t bytes = 0;
  };

  explicit Gate(Options options) : options_(std::move(options)) {}

  // Asks to read a message. A stream asks again for each one, once it is done with the last.
  void Enter(const std::shared_ptr<Visitor>& visitor);
  // The upload is over, and the visitor now holds only this much of it.
  void Hold(const Visitor& visitor, int64_t bytes);
  // Holds nothing, and starts the clock on sending the reply.
  void StartReply(const Visitor& visitor);
  // Must follow Enter, however the call ends.
  void Leave(const Visitor& visitor);

  // Enforces the timeouts. To be called several times a second.
  void Tick();

  Load load() const;

 private:
  enum class Stage : uint8_t { kWaiting, kUploading, kWorking, kReplying, kRefused };
  struct Record {
    std::shared_ptr<Visitor> visitor;
    Stage stage = Stage::kWorking;
    Clock::time_point since;
    uint64_t order = 0;  // Of reaching this stage, among all records.
    int64_t bytes = 0;
  };
  using Notices = std::vector<std::function<void()>>;

  // Runs `change` under the lock, admits whoever then fits, and delivers the notices.
  template <class Change>
  void Update(Change change);
  void MoveIfPresent(const Visitor& visitor, Stage stage, int64_t bytes);
  void Move(Record& record, Stage stage, int64_t bytes);
  void Refuse(Record& record, const absl::Status& status, Notices& notices);
  bool HasRoom() const { return bytes_ + options_.max_message_bytes <= options_.capacity_bytes; }

  const Options options_;
  mutable std::mutex mutex_;
  std::unordered_map<const Visitor*, Record> records_;
  std::map<uint64_t, Record*> waiting_;  // By order.
  uint64_t next_order_ = 0;
  int64_t bytes_ = 0;
  bool newest_is_next_ = false;
};

}  // namespace tdreduce::server
