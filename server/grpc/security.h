#pragma once

#include <grpcpp/security/server_credentials.h>

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/grpc/options.h"

namespace tdreduce::server {

// Plaintext, TLS or mutual TLS. The files are checked now, and watched for rotation afterwards.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(
    const SecurityOptions& options);

// Checks calls against the bearer token in a file. Thread-safe.
class TokenCheck {
 public:
  // With an empty path every call passes. Otherwise none does until Load has succeeded.
  explicit TokenCheck(std::string path) : path_(std::move(path)) {}

  // Reads the file. If that fails, the previous token stays in force.
  absl::Status Load();

  // Takes the `authorization` header, or "" if there is none. The time taken tells nothing of the
  // token, not even its length.
  absl::Status Check(std::string_view header) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  static Digest Hash(std::string_view token);

  const std::string path_;
  mutable std::mutex mutex_;
  Digest digest_{};
};

}  // namespace tdreduce::server
