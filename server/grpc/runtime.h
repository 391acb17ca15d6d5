#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <chrono>
#include <memory>

#include "engine/engine.h"
#include "server/admission/budgeted_host.h"
#include "server/admission/scheduler.h"
#include "server/grpc/open_calls.h"
#include "server/grpc/security.h"
#include "server/handlers/call.h"
#include "server/telemetry/metrics.h"
#include "server/volume/call_volume.h"

namespace tdreduce::server {

using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// What all calls share. The Server owns it.
struct Runtime {
  Engine& engine;
  CallLimits limits;
  TokenCheck& token;
  Admission admission;
  Scheduler& scheduler;
  cpu::Workers& copiers;
  OpenCalls& open_calls;
  std::chrono::milliseconds transfer_timeout;
  Metrics& metrics;
  const std::unique_ptr<Volume>& volume;  // Null without a data root.
};

}  // namespace tdreduce::server
