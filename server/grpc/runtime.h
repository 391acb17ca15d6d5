#pragma once

#include <chrono>

#include "engine/engine.h"
#include "server/admission/gate.h"
#include "server/admission/memory_budget.h"
#include "server/admission/worker_pool.h"
#include "server/grpc/security.h"
#include "server/handlers/call.h"
#include "server/telemetry/metrics.h"

namespace tdreduce::server {

// What all calls share. The Server owns it.
struct Runtime {
  Engine& engine;
  CallLimits limits;
  TokenCheck& token;
  Gate& gate;
  MemoryBudget& budget;
  // Small requests start on threads of their own, and stay there only if they prove short.
  WorkerPool& small_calls;
  WorkerPool& large_calls;
  cpu::Workers& copiers;
  // Streams wait for one of a few places, each of which comes with a thread.
  Gate& stream_gate;
  WorkerPool& streams;
  std::chrono::milliseconds transfer_timeout;
  Metrics& metrics;
};

}  // namespace tdreduce::server
