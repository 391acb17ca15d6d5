#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

namespace tdreduce::server {

inline constexpr int64_t kMiB = 1 << 20;

// What a call can send before it is admitted: the initial window of HTTP/2.
inline constexpr int64_t kStreamWindowBytes = 64 << 10;

// What a running call takes beside its data: that window, its stack and gRPC's state.
inline constexpr int64_t kCallOverheadBytes = 128 << 10;

// How the server's memory is divided. The first three pools are the MemoryBudget's.
struct MemoryPlan {
  int64_t total_bytes = 0;
  int64_t main_bytes = 0;
  int64_t reserve_bytes = 0;
  int64_t max_message_bytes = 0;  // As much is set aside for a message of unknown size.
  int64_t max_waiting = 0;        // Calls, each with kStreamWindowBytes buffered.
  int64_t idle_pool_bytes = 0;    // Freed blocks, kept for reuse.
  int64_t staging_bytes = 0;      // Pinned, for copies to and from a GPU.

  // The largest call leaves room for what those that wait behind it hold, such as their plans.
  int64_t max_call_bytes() const { return main_bytes - main_bytes / 32 - kCallOverheadBytes; }
  // The same plan, with staging taken from the main pool.
  MemoryPlan WithGpu() const;
};

// For the last two, 0 picks a value to suit the total.
absl::StatusOr<MemoryPlan> PlanMemory(int64_t total_bytes, int64_t max_message_bytes = 0,
                                      int64_t max_waiting = 0);

}  // namespace tdreduce::server
