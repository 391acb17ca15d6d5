#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "server/grpc/rpc_lifecycle.h"
#include "server/grpc/runtime.h"

namespace tdreduce::server {

using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// A call that waits at a gate and ends with one reply. Subclasses read and work in between.
//
// gRPC, the gate and a worker each call in from their own threads and each share ownership. The
// gate is never called with `mutex_` held.
class AdmittedCall : public RawReactor,
                     public Gate::Visitor,
                     public std::enable_shared_from_this<AdmittedCall> {
 public:
  // The call then keeps itself alive until it is done.
  RawReactor* Start();

 protected:
  enum class Stage : uint8_t { kWaiting, kReading, kWorking, kFinished, kDone };

  // The arguments must outlive the call.
  AdmittedCall(const Runtime& runtime, Gate& gate, const std::string& method,
               grpc::CallbackServerContext& context);

  // A read in progress fails by itself, and a worker stops at its next look at the cancellation.
  void OnCancel() override;

  // Ends the work.
  void Reply(absl::StatusOr<grpc::ByteBuffer> reply);
  // Requires `mutex_`.
  void Fail(const absl::Status& status);

  // Whether the call failed with this status while its client may still have been sending. gRPC
  // calls that a cancellation too, but it is recorded as the failure.
  virtual bool EndedEarly(const absl::Status& status) const = 0;

 private:
  void OnRefused(const absl::Status& status) final;
  void OnStuck() final;
  void OnDone() final;

  Gate& gate_;
  grpc::CallbackServerContext& context_;  // Gone after OnDone.
  RpcLifecycle lifecycle_;
  std::shared_ptr<AdmittedCall> self_;  // gRPC's share.
  absl::Status status_;
  grpc::ByteBuffer reply_;

 protected:
  const Runtime& runtime_;
  Cancellation cancellation_{lifecycle_.Deadline()};

  std::mutex mutex_;
  Stage stage_ = Stage::kWaiting;

  // These pass from thread to thread with the stage.
  CallRecord record_;
  Stopwatch stopwatch_;
  grpc::ByteBuffer request_;  // gRPC's during a read.
};

}  // namespace tdreduce::server
