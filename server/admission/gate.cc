#include "server/admission/gate.h"

#include <iterator>

#include "absl/strings/str_cat.h"
#include "server/admission/overload.h"

namespace tdreduce::server {
namespace {

// A refusal is a few bytes; a peer that has not taken it by then has stopped reading.
constexpr std::chrono::seconds kRefusalTimeout(5);

std::string Seconds(Gate::Clock::duration duration) {
  return absl::StrCat(std::chrono::duration<double>(duration).count(), " s");
}

}  // namespace

template <class Change>
void Gate::Update(Change change) {
  Notices notices;
  {
    const std::lock_guard lock(mutex_);
    change(notices);
    while (!waiting_.empty() && HasRoom()) {
      Record& record = *(newest_is_next_ ? std::prev(waiting_.end()) : waiting_.begin())->second;
      if (waiting_.size() > 1) newest_is_next_ = !newest_is_next_;
      Move(record, Stage::kUploading, options_.max_message_bytes);
      notices.emplace_back([visitor = record.visitor] { visitor->OnAdmitted(); });
    }
  }
  for (const auto& notify : notices) notify();
}

void Gate::Enter(const std::shared_ptr<Visitor>& visitor) {
  Update([&](Notices& notices) {
    Record& record = records_[visitor.get()];
    record.visitor = visitor;
    Move(record, Stage::kWaiting, 0);
    if (!HasRoom() && std::ssize(waiting_) > options_.max_waiting) {
      Refuse(record,
             Overloaded(kQueueFull, absl::StrCat(options_.max_waiting, " calls are waiting")),
             notices);
    }
  });
}

void Gate::Hold(const Visitor& visitor, int64_t bytes) {
  MoveIfPresent(visitor, Stage::kWorking, bytes);
}

void Gate::StartReply(const Visitor& visitor) { MoveIfPresent(visitor, Stage::kReplying, 0); }

void Gate::Leave(const Visitor& visitor) {
  decltype(records_)::node_type departed;  // May hold the last reference, so it outlives the lock.
  Update([&](Notices&) {
    departed = records_.extract(&visitor);
    if (!departed.empty()) Move(departed.mapped(), Stage::kWorking, 0);
  });
}

void Gate::Tick() {
  Update([&](Notices& notices) {
    const Clock::time_point now = options_.now();
    Record* newest_upload = nullptr;
    int uploads = 0;
    for (auto& [key, record] : records_) {
      const Clock::duration age = now - record.since;
      if (record.stage == Stage::kWaiting && age >= options_.max_wait) {
        Refuse(record, Overloaded(kQueueTimeout, "no turn came in " + Seconds(options_.max_wait)),
               notices);
      } else if (record.stage == Stage::kUploading && age >= options_.transfer_timeout) {
        Refuse(
            record,
            absl::DeadlineExceededError("the request did not arrive within the server's limit of " +
                                        Seconds(options_.transfer_timeout)),
            notices);
      } else if (record.stage == Stage::kUploading) {
        ++uploads;
        if (newest_upload == nullptr || record.order > newest_upload->order)
          newest_upload = &record;
      } else if ((record.stage == Stage::kReplying && age >= options_.transfer_timeout) ||
                 (record.stage == Stage::kRefused && age >= kRefusalTimeout)) {
        Move(record, Stage::kWorking, record.bytes);
        notices.emplace_back([visitor = record.visitor] { visitor->OnStuck(); });
      }
    }
    if (!waiting_.empty() && uploads > 1 &&
        now - newest_upload->since >= options_.contended_upload_timeout) {
      Refuse(*newest_upload,
             Overloaded(kSlowUpload, "the request took over " +
                                         Seconds(options_.contended_upload_timeout) +
                                         " to arrive while other calls were waiting"),
             notices);
    }
  });
}

Gate::Load Gate::load() const {
  const std::lock_guard lock(mutex_);
  return {.calls = std::ssize(records_), .waiting = std::ssize(waiting_), .bytes = bytes_};
}

void Gate::MoveIfPresent(const Visitor& visitor, Stage stage, int64_t bytes) {
  Update([&](Notices&) {
    const auto found = records_.find(&visitor);
    if (found != records_.end()) Move(found->second, stage, bytes);
  });
}

void Gate::Move(Record& record, Stage stage, int64_t bytes) {
  if (record.stage == Stage::kWaiting) waiting_.erase(record.order);
  bytes_ += bytes - record.bytes;
  record.bytes = bytes;
  record.stage = stage;
  record.since = options_.now();
  record.order = next_order_++;
  if (stage == Stage::kWaiting) waiting_.emplace(record.order, &record);
}

// An upload keeps its reservation until it leaves, since gRPC holds its bytes until then.
void Gate::Refuse(Record& record, const absl::Status& status, Notices& notices) {
  Move(record, Stage::kRefused, record.bytes);
  notices.emplace_back([visitor = record.visitor, status] { visitor->OnRefused(status); });
}

}  // namespace tdreduce::server
