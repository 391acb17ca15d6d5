#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

// Addresses as gRPC spells them, for the server and the C++ SDK.
namespace tdreduce {

struct HostPort {
  std::string host;  // Without brackets.
  uint16_t port = 0;
};

// Takes HOST:PORT, with an IPv6 host in brackets.
inline std::optional<HostPort> ParseHostPort(absl::string_view address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == absl::string_view::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return std::nullopt;
  }
  absl::string_view host = address.substr(0, colon);
  const bool well_formed = absl::ConsumePrefix(&host, "[") ? absl::ConsumeSuffix(&host, "]")
                                                           : !absl::StrContains(host, ':');
  if (!well_formed || host.empty()) return std::nullopt;
  return HostPort{std::string(host), static_cast<uint16_t>(port)};
}

inline bool IsUnixSocket(absl::string_view address) {
  return absl::StartsWith(address, "unix:") || absl::StartsWith(address, "unix-abstract:");
}

}  // namespace tdreduce
