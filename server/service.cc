// The only file that uses grpc::internal.
#include "server/service.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/support/server_callback.h>

#if __has_include(<grpcpp/impl/server_callback_handlers.h>)
#include <grpcpp/impl/server_callback_handlers.h>
#else
#include <grpcpp/impl/codegen/server_callback_handlers.h>
#endif

#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/codec/byte_buffer.h"
#include "server/admission/overload.h"
#include "server/call_frame.h"
#include "server/methods.h"
#include "server/reduce_stream.h"
#include "server/stream_call.h"

namespace tdreduce::server {
namespace {

using grpc::ByteBuffer;

// What gRPC keeps for a call besides its message. Charging it bounds the queue for the workers.
constexpr int64_t kCallOverheadBytes = 32 << 10;
// Up to this size a request is first tried as a brief call. Decoding it twice costs little.
constexpr int64_t kSmallRequestBytes = 256 << 10;

// One unary call. It is served as a stream of one message each way, which looks the same on the
// wire, because a unary handler would start only once its payload had been buffered.
//
// gRPC, the gate and a worker each call in from their own threads and each share ownership. The
// gate is never called with `mutex_` held.
class UnaryCall final : public RawReactor,
                        public Gate::Visitor,
                        public std::enable_shared_from_this<UnaryCall> {
 public:
  UnaryCall(const Runtime& runtime, const UnaryMethod& method, grpc::CallbackServerContext& context)
      : runtime_(runtime),
        method_(method),
        context_(context),
        frame_(runtime, method.name, context),
        cancellation_(frame_.Deadline()) {}

  RawReactor* Start() {
    self_ = shared_from_this();
    if (const absl::Status status = frame_.Authenticate(); status.ok()) {
      runtime_.gate.Enter(self_);
    } else {
      OnRefused(status);
    }
    return this;
  }

 private:
  enum class Stage : uint8_t { kWaiting, kReading, kWorking, kFinished, kDone };

  void OnAdmitted() override {
    const std::lock_guard lock(mutex_);
    if (stage_ != Stage::kWaiting) return;
    stage_ = Stage::kReading;
    record_.queue_seconds += stopwatch_.Lap();
    StartRead(&request_);
  }

  void OnRefused(const absl::Status& status) override {
    const std::lock_guard lock(mutex_);
    if (stage_ == Stage::kWaiting || stage_ == Stage::kReading) Fail(status);
  }

  void OnStuck() override {
    const std::lock_guard lock(mutex_);
    if (stage_ == Stage::kFinished) context_.TryCancel();
  }

  // A read in progress fails by itself, and a worker stops at its next look at the cancellation.
  void OnCancel() override {
    cancellation_.Cancel();
    const std::lock_guard lock(mutex_);
    if (stage_ == Stage::kWaiting) Fail(cancellation_.Check());
  }

  void OnReadDone(bool ok) override {
    {
      const std::lock_guard lock(mutex_);
      if (stage_ != Stage::kReading) return;
      if (!ok) return Fail(Invalid("the call ended without a request message"));
      stage_ = Stage::kWorking;
    }
    record_.messages_received = 1;
    record_.upload_seconds = stopwatch_.Lap();
    const auto bytes = static_cast<int64_t>(request_.Length());
    runtime_.gate.Hold(*this, bytes + kCallOverheadBytes);
    Submit(/*brief=*/bytes <= kSmallRequestBytes);
  }

  void Submit(bool brief) {
    WorkerPool& workers = brief ? runtime_.small_calls : runtime_.large_calls;
    workers.Submit([self = shared_from_this(), brief] { self->Work(brief); });
  }

  void Work(bool brief) {
    record_.queue_seconds += stopwatch_.Lap();
    absl::StatusOr<ByteBuffer> reply = Guarded([&] { return Handle(brief); });
    if (brief && IsNotBrief(reply.status())) {
      record_.decode_seconds += stopwatch_.Lap();
      return Submit(/*brief=*/false);
    }
    request_.Clear();
    record_.encode_seconds = stopwatch_.Lap();
    runtime_.gate.StartReply(*this);

    const std::lock_guard lock(mutex_);
    if (!reply.ok()) return Fail(reply.status());
    reply_.Swap(&*reply);
    record_.messages_sent = 1;
    stage_ = Stage::kFinished;
    StartWriteAndFinish(&reply_, grpc::WriteOptions(), frame_.Conclude(absl::OkStatus()));
  }

  // A brief attempt keeps the request and its place at the gate, in case it must be handled again.
  absl::StatusOr<ByteBuffer> Handle(bool brief) {
    ByteBuffer shared(request_);
    codec::ReceivedBytes received(shared);
    TDREDUCE_RETURN_IF_ERROR(cancellation_.Check());
    const auto release = [&] {
      if (brief) return;
      received = {};
      request_.Clear();
      runtime_.gate.Hold(*this, 0);
    };
    const auto memory =
        std::make_shared<CallMemory>(runtime_.budget, runtime_.engine.pool(), brief);
    Call call{runtime_.engine, runtime_.limits, cancellation_, *memory, record_, stopwatch_, brief};
    TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded,
                              method_.handle(call, {received.slices(), release}));
    memory->Handled();
    return codec::ToByteBuffer(std::move(encoded), memory);
  }

  // Requires `mutex_`.
  void Fail(const absl::Status& status) {
    status_ = status;
    stage_ = Stage::kFinished;
    Finish(frame_.Conclude(status));
  }

  void OnDone() override {
    const std::shared_ptr<UnaryCall> self = std::move(self_);
    {
      const std::lock_guard lock(mutex_);
      stage_ = Stage::kDone;
    }
    // A refusal of a half-sent request ends the stream early, which gRPC also calls a cancellation.
    const bool refused = !status_.ok() && !absl::IsInvalidArgument(status_);
    if (context_.IsCancelled() && !refused) {
      cancellation_.Cancel();
      status_ = cancellation_.Check();
    }
    frame_.Ended(status_, record_);
    request_.Clear();
    reply_.Clear();
    runtime_.gate.Leave(*this);
  }

  const Runtime& runtime_;
  const UnaryMethod& method_;
  grpc::CallbackServerContext& context_;  // Gone after OnDone.
  CallFrame frame_;
  Cancellation cancellation_;
  std::shared_ptr<UnaryCall> self_;  // gRPC's share.

  std::mutex mutex_;
  Stage stage_ = Stage::kWaiting;

  // These pass from thread to thread with the stage.
  absl::Status status_;
  CallRecord record_;
  Stopwatch stopwatch_;
  ByteBuffer request_;
  ByteBuffer reply_;
};

// Written by hand rather than generated, to take raw bytes and still be listed by reflection.
class Service final : public grpc::Service {
 public:
  Service(const Runtime& runtime, std::vector<UnaryMethod> methods) : methods_(std::move(methods)) {
    for (const UnaryMethod& method : methods_) {
      Add(method.name, [&runtime, &method](grpc::CallbackServerContext* context) {
        return std::make_shared<UnaryCall>(runtime, method, *context)->Start();
      });
    }
    Add(kReduceStream, [&runtime](grpc::CallbackServerContext* context) {
      return StartStreamCall(runtime, *context);
    });
  }

 private:
  void Add(const std::string& name,
           std::function<RawReactor*(grpc::CallbackServerContext*)> start) {
    namespace internal = grpc::internal;
    const std::string& path = paths_.emplace_back(absl::StrCat("/", kServiceName, "/", name));
    AddMethod(
        new internal::RpcServiceMethod(path.c_str(), internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(
        static_cast<int>(paths_.size()) - 1,
        new internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(std::move(start)));
  }

  const std::vector<UnaryMethod> methods_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const Runtime& runtime,
                                           std::vector<UnaryMethod> methods) {
  return std::make_unique<Service>(runtime, std::move(methods));
}

}  // namespace tdreduce::server
