#include "server/grpc/listen.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>

#include "engine/support/status.h"
#include "proto/address.h"

namespace tdreduce::server {
namespace {

absl::Status Malformed(const char* flag, const std::string& address, const char* expected) {
  return Invalid("--", flag, " is \"", address, "\"; expected ", expected);
}

absl::Status CannotListen(const char* flag, const std::string& address, absl::string_view cause) {
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", address, " (--", flag, "): ", cause));
}

// gRPC replaces a socket file that is already there, so this refuses one whose server is alive.
absl::Status CheckSocketPath(const char* flag, const std::string& address) {
  absl::string_view path = address;
  // A unix-abstract: name has no file to replace.
  if (!absl::ConsumePrefix(&path, "unix:")) return absl::OkStatus();
  sockaddr_un name{.sun_family = AF_UNIX};
  // gRPC reads the address as a URI, in which these would make it mean another path.
  if ((absl::ConsumePrefix(&path, "//") && !absl::StartsWith(path, "/")) || path.empty() ||
      path.size() >= sizeof(name.sun_path) || path.find_first_of("?#%") != path.npos) {
    return Malformed(flag, address, "unix:PATH, with a path of 1 to 107 bytes and no ?, # or %");
  }
  path.copy(name.sun_path, path.size());
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const int error =
      connect(probe, reinterpret_cast<sockaddr*>(&name), sizeof(name)) == 0 ? 0 : errno;
  close(probe);
  if (error == ENOENT || error == ECONNREFUSED) return absl::OkStatus();
  return CannotListen(flag, address, error == 0 ? "the socket is taken" : std::strerror(error));
}

}  // namespace

absl::StatusOr<std::unique_ptr<grpc::Server>> ListenForGrpc(
    grpc::ServerBuilder& builder, const char* flag, const std::string& address,
    std::shared_ptr<grpc::ServerCredentials> credentials, int& port) {
  const bool is_socket = IsUnixSocket(address);
  if (is_socket) {
    TDREDUCE_RETURN_IF_ERROR(CheckSocketPath(flag, address));
  } else if (!ParseHostPort(address)) {
    return Malformed(flag, address, "HOST:PORT, [IPV6]:PORT or unix:PATH");
  }
  port = 0;
  builder.AddListeningPort(address, std::move(credentials), is_socket ? nullptr : &port);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server != nullptr) return server;
  return CannotListen(flag, address,
                      is_socket ? "the name is taken, or its folder is missing or cannot be written"
                                : "the port is taken, or the address is not this machine's");
}

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> ListenForScrapes(
    const char* flag, const std::string& address, std::function<std::string()> page) {
  const std::optional<HostPort> parsed = ParseHostPort(address);
  if (!parsed) return Malformed(flag, address, "HOST:PORT or [IPV6]:PORT");
  auto endpoint = MetricsEndpoint::Start(*parsed, std::move(page));
  if (!endpoint.ok()) return CannotListen(flag, address, endpoint.status().message());
  return endpoint;
}

}  // namespace tdreduce::server
