#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/remote/bidi_call.h"
#include "client/cpp/remote/replies.h"
#include "client/cpp/remote/requests.h"
#include "client/cpp/reply_sink.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce {
inline namespace sdk {

// One attempt at the Compute RPC. It answers the server's requests for boxes, and collects the
// results. A server that breaks the protocol gives INTERNAL. No method is called after an error.
//
// The caller's tensors are read until Flush or destruction.
class ComputeCall {
 public:
  // `message_bytes` is the size of the largest message that will be given to Send. `sink` is as
  // in Executor::Run.
  ComputeCall(const Transport& transport, int64_t message_bytes, const Deadline& deadline,
              const ReplyForm& form, core::Sink* sink = nullptr);

  // Begins to send the message. If it lacks elements, this goes on to send the boxes of them that
  // the server asks for. `is_last` says that only Finish follows.
  absl::Status Send(const Outgoing& outgoing, bool is_last);
  // Waits until the server has taken the call on.
  absl::Status AwaitAdmission();
  // Waits until gRPC has let go of all that was sent.
  absl::Status Flush();
  absl::StatusOr<Reply> Finish();

 private:
  struct Answer {
    codec::Encoded message;
    std::shared_ptr<const void> owner;
  };

  // Reads and answers until `done`, which it tries after each event and at least once in
  // `interval`. It fails if the call ends before.
  absl::Status RunUntil(absl::FunctionRef<bool()> done,
                        absl::Duration interval = absl::InfiniteDuration());
  absl::Status PrepareAnswer();
  absl::Status Receive(codec::Slices bytes);
  absl::Status ReceiveWanted(const v1::Boxes& wanted);
  absl::Status ReceiveOutline(const v1::ResultOutline& outline);
  absl::Status ReceiveResults(const v1::Boxes& boxes, codec::Slices data);
  absl::Status ReceiveSummary(codec::Slices bytes);

  const Transport& transport_;
  const ReplyForm form_;
  BidiCall call_;

  const Slicer* slicer_ = nullptr;  // Of the message whose elements are being sent.
  bool may_ask_ = false;            // From a message that lacks elements until `input_read`.
  std::deque<std::vector<core::TensorBox>> wanted_;
  std::optional<Answer> answer_;  // It is prepared while the one before is on its way.

  const std::shared_ptr<BlockMemory> memory_ = std::make_shared<BlockMemory>();
  ReplySink sink_;
  std::optional<std::vector<Result>> outline_;
  std::optional<Reply> reply_;  // Once the summary has come.
};

}  // namespace sdk
}  // namespace tdreduce
