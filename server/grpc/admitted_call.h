#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/admission/budgeted_host.h"
#include "server/grpc/message_reader.h"
#include "server/grpc/message_writer.h"
#include "server/grpc/rpc_lifecycle.h"
#include "server/grpc/runtime.h"
#include "server/handlers/call.h"

namespace tdreduce::server {

// One call of any method. Its handler runs as a task, and no message is read until the budget has
// room for it. gRPC's reactions only pass messages on and wake the task.
//
// A message from the client is either an answer, which the handler asked for and knows the size
// of, or unasked: the request, or a chunk of a stream.
class AdmittedCall final : public RawReactor, private MessageStream {
 public:
  // The arguments must outlive the call, which frees itself.
  static RawReactor* Start(const Runtime& runtime, const Method& method,
                           grpc::CallbackServerContext& context);

 private:
  AdmittedCall(const Runtime& runtime, const Method& method, grpc::CallbackServerContext& context);

  void OnReadDone(bool ok) override { reader_.OnReadDone(ok); }
  void OnWriteDone(bool ok) override { writer_.OnWriteDone(ok); }
  void OnCancel() override;
  void OnDone() override;

  absl::StatusOr<std::optional<RawMessage>> Receive() override;
  absl::Status ExpectChunks() override;
  void ExpectAnswer(int64_t bytes) override;
  absl::Status Send(codec::Encoded message, std::shared_ptr<const void> owner) override;

  absl::StatusOr<grpc::ByteBuffer> Handle();
  void End(absl::StatusOr<grpc::ByteBuffer> last_message);
  absl::Status ExpectUnasked();
  absl::Status ExpectUnsized();
  absl::StatusOr<RawMessage> Accept(MessageReader::Message& message);
  absl::Status CheckMessageSize(int64_t bytes, const char* subject) const;
  absl::Status AwaitUnsent(int64_t at_most_bytes);
  bool AwaitPeer(absl::FunctionRef<bool()> is_done, Task::Clock::duration timeout, double& phase);

  const Runtime& runtime_;
  const Method& method_;
  grpc::CallbackServerContext& context_;  // Gone after OnDone.
  RpcLifecycle lifecycle_;
  Cancellation cancellation_{lifecycle_.Deadline()};
  Task task_{runtime_.scheduler};
  MessageReader reader_{*this, task_};
  MessageWriter writer_{*this, task_};
  std::shared_ptr<AdmittedCall> self_;  // gRPC's share. The task has the other.

  // These are the task's until it finishes the call, and then OnDone's.
  std::shared_ptr<BudgetedHost> host_;  // Messages that are being sent share it.
  CallRecord record_;
  Stopwatch stopwatch_;
  bool is_declared_ = false;  // Whether the client sent the header tdreduce-message-bytes.
  bool has_chunks_ = false;
  bool saw_close_ = false;
  int64_t unasked_messages_ = 0;
  int64_t unasked_bytes_ = 0;   // The most that the client declared, or has sent as a chunk.
  int64_t arriving_bytes_ = 0;  // Held for the unasked message that is expected.
  int64_t in_hand_bytes_ = 0;   // Held for messages that the handler has.
  absl::Status status_;
  grpc::ByteBuffer last_message_;
};

}  // namespace tdreduce::server
