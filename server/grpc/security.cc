#include "server/grpc/security.h"

#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <cstring>
#include <fstream>

#include "absl/strings/match.h"
#include "engine/support/status.h"
#include "proto/token.h"

namespace tdreduce::server {
namespace {

absl::Status Unusable(const char* flag, const std::string& path, const char* expected) {
  const auto error = ERR_get_error();
  const char* reason = ERR_GET_LIB(error) == ERR_LIB_SYS ? std::strerror(ERR_GET_REASON(error))
                                                         : ERR_reason_error_string(error);
  ERR_clear_error();
  return Invalid("--", flag, "=", path, " is not ", expected, ": ",
                 reason != nullptr ? reason : "unknown error");
}

// gRPC would start with unusable files, and then fail every handshake.
absl::Status CheckFiles(const SecurityOptions& options) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_server_method()),
                                                                  SSL_CTX_free);
  // An encrypted key must fail rather than prompt.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), options.tls_cert.c_str()) != 1) {
    return Unusable("tls_cert", options.tls_cert, "a PEM certificate chain");
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), options.tls_key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return Unusable("tls_key", options.tls_key, "the certificate's unencrypted PEM key");
  }
  if (!options.tls_client_ca.empty() &&
      SSL_CTX_load_verify_locations(context.get(), options.tls_client_ca.c_str(), nullptr) != 1) {
    return Unusable("tls_client_ca", options.tls_client_ca, "a PEM file of certificates");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(
    const SecurityOptions& options) {
  const bool mutual = !options.tls_client_ca.empty();
  if (options.tls_cert.empty() && options.tls_key.empty() && !mutual) {
    return grpc::InsecureServerCredentials();
  }
  if (options.tls_cert.empty() || options.tls_key.empty()) {
    return Invalid("TLS needs both --tls_cert and --tls_key");
  }
  TDREDUCE_RETURN_IF_ERROR(CheckFiles(options));
  // Current gRPC deprecates these calls, and 1.51 lacks their successors.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  grpc::experimental::TlsServerCredentialsOptions tls(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          options.tls_key, options.tls_cert, options.tls_client_ca,
          static_cast<unsigned>(options.reload_interval.count())));
  tls.watch_identity_key_cert_pairs();
  if (mutual) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
#pragma GCC diagnostic pop
  return grpc::experimental::TlsServerCredentials(tls);
}

TokenCheck::Digest TokenCheck::Hash(std::string_view token) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::Status TokenCheck::Load() {
  if (path_.empty()) return absl::OkStatus();
  std::ifstream file(path_, std::ios::binary);
  std::string contents(2 * kMaxTokenBytes, '\0');
  file.read(contents.data(), std::ssize(contents));
  if (!file.is_open() || file.bad()) {
    return Invalid("cannot read --token_file=", path_, ": ", std::strerror(errno));
  }
  contents.resize(file.gcount());
  const absl::StatusOr<std::string> token = ParseToken(contents);
  if (!token.ok()) return Within("--token_file=" + path_, token.status());
  const Digest digest = Hash(*token);
  const std::lock_guard lock(mutex_);
  digest_ = digest;
  return absl::OkStatus();
}

absl::Status TokenCheck::Check(std::string_view header) const {
  if (path_.empty()) return absl::OkStatus();
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase({header.data(), header.size()}, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a token, in the header `authorization: Bearer <token>`");
  }
  const Digest given = Hash(header.substr(kScheme.size()));
  const std::lock_guard lock(mutex_);
  if (CRYPTO_memcmp(given.data(), digest_.data(), given.size()) != 0) {
    return absl::UnauthenticatedError("the bearer token is wrong");
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::server
