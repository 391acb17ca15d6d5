#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "engine/support/status.h"

namespace tdreduce {

// gRPC refuses headers beyond 8 KiB.
inline constexpr size_t kMaxTokenBytes = 4096;

// The bearer token in the contents of a token file, for the server and its clients alike. An error
// repeats nothing of the contents.
inline absl::StatusOr<std::string> ParseToken(absl::string_view contents) {
  // Editors add a line end, and some a byte-order mark.
  const auto token = absl::StripAsciiWhitespace(absl::StripPrefix(contents, "\xEF\xBB\xBF"));
  if (token.empty() || token.size() > kMaxTokenBytes ||
      !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid("must hold one token of 1 to ", kMaxTokenBytes,
                   " printable ASCII characters, without spaces, saved as UTF-8 and not UTF-16");
  }
  return std::string(token);
}

}  // namespace tdreduce
