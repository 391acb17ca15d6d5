#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

// The statuses with which admission ends a call carry their cause. Overload is the one
// RESOURCE_EXHAUSTED that is worth retrying.
namespace tdreduce::server {

// The causes, as they appear in metrics and logs.
inline constexpr const char* kQueueFull = "queue_full";
inline constexpr const char* kQueueTimeout = "queue_timeout";
inline constexpr const char* kMemoryBusy = "memory_busy";
inline constexpr const char* kSlowUpload = "slow_upload";
inline constexpr const char* kSlowDownload = "slow_download";

inline constexpr const char* kCauseMark = "tdreduce/refusal";

inline absl::Status WithCause(absl::Status status, const char* cause) {
  status.SetPayload(kCauseMark, absl::Cord(cause));
  return status;
}

inline std::optional<std::string> RefusalCause(const absl::Status& status) {
  const auto mark = status.GetPayload(kCauseMark);
  return mark ? std::optional(std::string(*mark)) : std::nullopt;
}

inline absl::Status Overloaded(const char* cause, const std::string& detail) {
  return WithCause(
      absl::ResourceExhaustedError(absl::StrCat("the server is busy: ", detail, "; try again")),
      cause);
}

inline std::optional<std::string> OverloadCause(const absl::Status& status) {
  return absl::IsResourceExhausted(status) ? RefusalCause(status) : std::nullopt;
}

}  // namespace tdreduce::server
