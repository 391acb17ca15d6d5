#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_replace.h"
#include "client/cpp/advice.h"

namespace tdreduce::cli {

// Scripts depend on these numbers.
enum class ExitCode : uint8_t {
  kOk = 0,
  kFailed = 1,
  kUsage = 2,
  kBadInput = 3,
  kRefused = 4,
  kUnavailable = 5,
  kTimedOut = 6,
  kDenied = 7,
  kCannotWrite = 8,
  kDiffers = 9,
};

// How a command ended.
struct Outcome {
  ExitCode code = ExitCode::kOk;
  std::string message;
};

inline Outcome Failure(ExitCode code, const absl::Status& error) {
  return {code, std::string(error.message())};
}

// For an error from the SDK.
inline Outcome CallFailure(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kFailedPrecondition:
      return Failure(ExitCode::kRefused, error);
    case absl::StatusCode::kDataLoss:
      return Failure(ExitCode::kBadInput, error);
    case absl::StatusCode::kUnavailable:
      return {ExitCode::kUnavailable,
              absl::StrReplaceAll(error.message(),
                                  {{kDoWithoutAServer, "do without one: use --local"}})};
    case absl::StatusCode::kDeadlineExceeded:
      return Failure(ExitCode::kTimedOut, error);
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return Failure(ExitCode::kDenied, error);
    default:
      return {ExitCode::kFailed, error.ToString()};
  }
}

}  // namespace tdreduce::cli
