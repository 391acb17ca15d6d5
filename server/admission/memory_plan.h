#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"

namespace tdreduce::server {

inline constexpr int64_t kMiB = 1 << 20;

// What a call can send before it is admitted: the initial window of HTTP/2.
inline constexpr int64_t kStreamWindowBytes = 64 << 10;

// How the server's memory is divided. Messages and work have separate shares, so a call that waits
// to be decoded never holds what the calls ahead of it need in order to finish.
struct MemoryPlan {
  int64_t total_bytes = 0;
  int64_t max_message_bytes = 0;
  int64_t max_waiting = 0;      // Calls, each with kStreamWindowBytes buffered.
  int64_t upload_bytes = 0;     // Messages, from admission until they are decoded.
  int64_t idle_pool_bytes = 0;  // Freed blocks, kept for reuse.
  int64_t work_bytes = 0;       // Decoded inputs, plans, workspace, outputs and replies.
  int64_t max_streams = 0;      // That are served at once. Their chunks count as work.
};

// For the last two, 0 picks a value to suit the total.
absl::StatusOr<MemoryPlan> PlanMemory(int64_t total_bytes, int64_t max_message_bytes = 0,
                                      int64_t max_waiting = 0);

// Three quarters of the tightest cgroup limit on this process, or half the machine's memory if that
// is less. The rest is for code, stacks, connections and the allocator's slack. `root` is where
// /proc and /sys are found.
int64_t DefaultMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace tdreduce::server
