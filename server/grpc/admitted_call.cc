#include "server/grpc/admitted_call.h"

#include <utility>

namespace tdreduce::server {

AdmittedCall::AdmittedCall(const Runtime& runtime, Gate& gate, const std::string& method,
                           grpc::CallbackServerContext& context)
    : gate_(gate), context_(context), lifecycle_(runtime, method, context), runtime_(runtime) {}

RawReactor* AdmittedCall::Start() {
  self_ = shared_from_this();
  if (const absl::Status status = lifecycle_.Authenticate(); status.ok()) {
    gate_.Enter(shared_from_this());
  } else {
    OnRefused(status);
  }
  return this;
}

void AdmittedCall::OnRefused(const absl::Status& status) {
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kWaiting || stage_ == Stage::kReading) Fail(status);
}

void AdmittedCall::OnStuck() {
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kFinished) context_.TryCancel();
}

void AdmittedCall::OnCancel() {
  cancellation_.Cancel();
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kWaiting) Fail(cancellation_.Check());
}

void AdmittedCall::Reply(absl::StatusOr<grpc::ByteBuffer> reply) {
  record_.encode_seconds = stopwatch_.Lap();
  gate_.StartReply(*this);

  const std::lock_guard lock(mutex_);
  if (!reply.ok()) return Fail(reply.status());
  reply_.Swap(&*reply);
  record_.messages_sent = 1;
  stage_ = Stage::kFinished;
  StartWriteAndFinish(&reply_, grpc::WriteOptions(), lifecycle_.Conclude(absl::OkStatus()));
}

void AdmittedCall::Fail(const absl::Status& status) {
  status_ = status;
  stage_ = Stage::kFinished;
  Finish(lifecycle_.Conclude(status));
}

void AdmittedCall::OnDone() {
  const std::shared_ptr<AdmittedCall> self = std::move(self_);
  {
    const std::lock_guard lock(mutex_);
    stage_ = Stage::kDone;
  }
  if (context_.IsCancelled() && (status_.ok() || !EndedEarly(status_))) {
    cancellation_.Cancel();
    status_ = cancellation_.Check();
  }
  lifecycle_.Ended(status_, record_);
  request_.Clear();
  reply_.Clear();
  gate_.Leave(*this);
}

}  // namespace tdreduce::server
