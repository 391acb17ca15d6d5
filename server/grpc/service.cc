// The only file that uses grpc::internal.
#include "server/grpc/service.h"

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
#include "server/grpc/admitted_call.h"
#include "server/grpc/stream_call.h"
#include "server/handlers/methods.h"
#include "server/handlers/reduce_stream.h"

namespace tdreduce::server {
namespace {

using grpc::ByteBuffer;

// What gRPC keeps for a call besides its message. Charging it bounds the queue for the workers.
constexpr int64_t kCallOverheadBytes = 32 << 10;
// Up to this size a request is first tried as a fast-lane call. Decoding it twice costs little.
constexpr int64_t kSmallRequestBytes = 256 << 10;

// One unary call. It is served as a stream of one message each way, which looks the same on the
// wire, because a unary handler would start only once its payload had been buffered.
class UnaryCall final : public AdmittedCall {
 public:
  UnaryCall(const Runtime& runtime, const UnaryMethod& method, grpc::CallbackServerContext& context)
      : AdmittedCall(runtime, runtime.gate, method.name, context), method_(method) {}

 private:
  void OnAdmitted() override {
    const std::lock_guard lock(mutex_);
    if (stage_ != Stage::kWaiting) return;
    stage_ = Stage::kReading;
    record_.queue_seconds += stopwatch_.Lap();
    StartRead(&request_);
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
    Submit(/*fast_lane=*/bytes <= kSmallRequestBytes);
  }

  void Submit(bool fast_lane) {
    WorkerPool& workers = fast_lane ? runtime_.small_calls : runtime_.large_calls;
    workers.Submit([this, self = shared_from_this(), fast_lane] { Work(fast_lane); });
  }

  void Work(bool fast_lane) {
    record_.queue_seconds += stopwatch_.Lap();
    absl::StatusOr<ByteBuffer> reply = Guarded([&] { return Handle(fast_lane); });
    if (fast_lane && IsNeedsSlowLane(reply.status())) {
      record_.decode_seconds += stopwatch_.Lap();
      return Submit(/*fast_lane=*/false);
    }
    request_.Clear();
    Reply(std::move(reply));
  }

  // A fast-lane attempt keeps the request and its place at the gate, in case it must be handled
  // again.
  absl::StatusOr<ByteBuffer> Handle(bool fast_lane) {
    ByteBuffer shared(request_);
    codec::ReceivedBytes received(shared);
    TDREDUCE_RETURN_IF_ERROR(cancellation_.Check());
    const auto release = [&] {
      if (fast_lane) return;
      received = {};
      request_.Clear();
      runtime_.gate.Hold(*this, 0);
    };
    const auto memory =
        std::make_shared<CallMemory>(runtime_.budget, runtime_.engine.pool(), fast_lane);
    Call call{runtime_.engine, runtime_.limits, cancellation_, *memory,
              record_,         stopwatch_,      fast_lane};
    TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded,
                              method_.handle(call, {received.slices(), runtime_.copiers, release}));
    memory->Handled();
    return codec::ToByteBuffer(std::move(encoded), memory);
  }

  bool EndedEarly(const absl::Status& status) const override {
    return !absl::IsInvalidArgument(status);
  }

  const UnaryMethod& method_;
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
