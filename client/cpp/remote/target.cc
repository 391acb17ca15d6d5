#include "client/cpp/remote/target.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "proto/address.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// A connection to the unspecified address, 0.0.0.0 or ::, goes to loopback.
bool IsLoopback(absl::string_view address) {
  std::optional<HostPort> parsed = ParseHostPort(address);
  if (!parsed) parsed = ParseHostPort(absl::StrCat(address, ":443"));  // gRPC's default port.
  if (!parsed) return false;
  if (absl::EqualsIgnoreCase(parsed->host, "localhost")) return true;
  if (in_addr v4{}; inet_pton(AF_INET, parsed->host.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET || v4.s_addr == INADDR_ANY;
  }
  in6_addr v6{};
  return inet_pton(AF_INET6, parsed->host.c_str(), &v6) == 1 &&
         (IN6_IS_ADDR_LOOPBACK(&v6) || IN6_IS_ADDR_UNSPECIFIED(&v6) ||
          (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET));
}

}  // namespace

bool IsLocalTarget(absl::string_view target) {
  if (IsUnixSocket(target)) return true;
  const bool is_list =
      absl::ConsumePrefix(&target, "ipv4:") || absl::ConsumePrefix(&target, "ipv6:");
  if (is_list || absl::ConsumePrefix(&target, "dns:")) absl::ConsumePrefix(&target, "///");
  if (!is_list) return IsLoopback(target);
  const std::vector<absl::string_view> addresses = absl::StrSplit(target, ',');
  return std::ranges::all_of(addresses, IsLoopback);
}

}  // namespace sdk
}  // namespace tdreduce
