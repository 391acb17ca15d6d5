#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

// Overload is the one RESOURCE_EXHAUSTED that is worth retrying, so its statuses carry a mark.
namespace tdreduce::server {

// The causes, as they appear in metrics and logs.
inline constexpr const char* kQueueFull = "queue_full";
inline constexpr const char* kQueueTimeout = "queue_timeout";
inline constexpr const char* kSlowUpload = "slow_upload";
inline constexpr const char* kMemoryBusy = "memory_busy";

inline constexpr const char* kOverloadMark = "tdreduce/overload";

inline absl::Status Overloaded(const char* cause, const std::string& detail) {
  absl::Status status =
      absl::ResourceExhaustedError(absl::StrCat("the server is busy: ", detail, "; try again"));
  status.SetPayload(kOverloadMark, absl::Cord(cause));
  return status;
}

inline std::optional<std::string> OverloadCause(const absl::Status& status) {
  const auto mark = status.GetPayload(kOverloadMark);
  return mark ? std::optional(std::string(*mark)) : std::nullopt;
}

// Ends the attempt at a call on a thread that is kept for fast-lane ones, because the call would
// wait or compute for long. It is then handled anew on another thread, so no client sees this
// status.
inline absl::Status NeedsSlowLane() { return absl::AbortedError("the call needs the slow lane"); }
inline bool IsNeedsSlowLane(const absl::Status& status) { return absl::IsAborted(status); }

}  // namespace tdreduce::server
