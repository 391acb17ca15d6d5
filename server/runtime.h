#pragma once

#include <cstdint>

#include "engine/engine.h"
#include "server/admission/gate.h"
#include "server/admission/memory_budget.h"
#include "server/admission/worker_pool.h"
#include "server/call.h"
#include "server/metrics.h"
#include "server/security.h"

namespace tdreduce::server {

// What all calls share. The Server owns it.
struct Runtime {
  Engine& engine;
  CallLimits limits;
  TokenCheck& token;
  Gate& gate;
  MemoryBudget& budget;
  // Small requests have threads of their own, so that they never wait for a large one to compute.
  WorkerPool& small_calls;
  WorkerPool& large_calls;
  Metrics& metrics;

  WorkerPool& WorkersFor(int64_t request_bytes) const {
    return request_bytes <= (256 << 10) ? small_calls : large_calls;
  }
};

}  // namespace tdreduce::server
