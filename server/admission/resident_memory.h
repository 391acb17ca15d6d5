#pragma once

#include <chrono>
#include <cstdint>

#include "engine/support/host_pool.h"
#include "server/admission/memory_budget.h"
#include "server/admission/scheduler.h"

namespace tdreduce::server {

// Of this process.
int64_t ResidentBytes();

// Keeps resident memory near what the budget counts. malloc, the pool and the scheduler all keep
// what calls have freed, and malloc's part cannot serve the pool's blocks.
class ResidentMemory {
 public:
  // The arguments must outlive it.
  ResidentMemory(int64_t total_bytes, MemoryBudget& budget, HostPool& pool, Scheduler& scheduler)
      : total_bytes_(total_bytes), budget_(budget), pool_(pool), scheduler_(scheduler) {}

  // Has malloc give back its free pages if this much more would not fit beside them. Thread-safe.
  void MakeRoom(int64_t bytes) const;

  // Gives back what no call has needed of late. To be called several times a second, by one thread.
  void Tick();

 private:
  const int64_t total_bytes_;
  MemoryBudget& budget_;
  HostPool& pool_;
  Scheduler& scheduler_;
  const int64_t bytes_at_start_ = ResidentBytes();
  std::chrono::steady_clock::time_point period_start_ = std::chrono::steady_clock::now();
};

}  // namespace tdreduce::server
