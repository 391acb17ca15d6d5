#include "server/admission/memory_plan.h"

#include <algorithm>

#include "engine/support/status.h"

namespace tdreduce::server {
namespace {

constexpr int64_t kMinTotalBytes = 32 * kMiB;
constexpr int64_t kMaxMessageBytes = 2047 * kMiB;  // Protobuf stops short of 2 GiB.
constexpr int64_t kDefaultMaxWaiting = 4096;
constexpr int64_t kMaxReserveBytes = 256 * kMiB;
constexpr int64_t kMaxStagingBytes = 512 * kMiB;
constexpr int64_t kMaxIdlePoolBytes = 2048 * kMiB;

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(int64_t total_bytes, int64_t max_message_bytes,
                                      int64_t max_waiting) {
  if (total_bytes < kMinTotalBytes) {
    return Invalid("--max_memory_mb is ", total_bytes / kMiB, "; expected at least ",
                   kMinTotalBytes / kMiB);
  }
  // The main pool then has room for the largest message and its decoded copy.
  const int64_t largest_message = std::min(total_bytes / 4, kMaxMessageBytes);
  if (max_message_bytes == 0) {
    max_message_bytes =
        std::min(largest_message, std::clamp(total_bytes / 8, 128 * kMiB, 1024 * kMiB));
  }
  if (max_message_bytes < 0 || max_message_bytes > largest_message) {
    return Invalid("--max_message_mb is ", max_message_bytes / kMiB, "; expected 1 to ",
                   largest_message / kMiB, " (a quarter of --max_memory_mb, and under 2048)");
  }
  const int64_t longest_queue = total_bytes / 16 / kStreamWindowBytes;
  if (max_waiting == 0) max_waiting = std::min(longest_queue, kDefaultMaxWaiting);
  if (max_waiting < 0 || max_waiting > longest_queue) {
    return Invalid("--max_queued_calls is ", max_waiting, "; expected 1 to ", longest_queue,
                   " (one for each MiB of --max_memory_mb)");
  }
  MemoryPlan plan{
      .total_bytes = total_bytes,
      .reserve_bytes = std::min(total_bytes / 16, kMaxReserveBytes),
      .max_message_bytes = max_message_bytes,
      .max_waiting = max_waiting,
      .idle_pool_bytes = std::min(total_bytes / 16, kMaxIdlePoolBytes),
  };
  plan.main_bytes = total_bytes - plan.reserve_bytes - plan.max_message_bytes -
                    plan.max_waiting * kStreamWindowBytes - plan.idle_pool_bytes;
  return plan;
}

MemoryPlan MemoryPlan::WithGpu() const {
  MemoryPlan plan = *this;
  plan.staging_bytes = std::min(total_bytes / 8, kMaxStagingBytes);
  plan.main_bytes -= plan.staging_bytes;
  return plan;
}

}  // namespace tdreduce::server
