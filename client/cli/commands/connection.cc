#include "client/cli/commands/connection.h"

#include "absl/strings/ascii.h"
#include "engine/formats/file_set.h"
#include "engine/support/status.h"
#include "proto/token.h"

namespace tdreduce::cli {
namespace {

bool HoldsPem(const std::string& text) { return text.find("-----BEGIN ") != std::string::npos; }

absl::StatusOr<std::string> ReadText(const std::string& path) {
  const absl::StatusOr<std::shared_ptr<formats::Bytes>> file = formats::FileSet().Open(path);
  absl::StatusOr<std::string> text = file.ok() ? (*file)->Text() : file.status();
  return text.ok() ? text : Within(path, text.status());
}

// Empty only if no file is named, since an empty setting would silently mean the default.
absl::StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return std::string();
  TDREDUCE_ASSIGN_OR_RETURN(std::string text, ReadText(path));
  if (text.empty()) return Invalid(path, ": is empty");
  if (!HoldsPem(text)) return Invalid(path, ": is not in PEM format");
  return text;
}

// The token from --token-file, or else from $TDREDUCE_TOKEN. Both are parsed alike, since the
// variable is often filled from a file and keeps its stray bytes.
absl::StatusOr<std::string> ReadToken(const ConnectionArguments& arguments) {
  const std::string& path = arguments.token_file;
  std::string text = arguments.options.token;
  if (!path.empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(text, ReadText(path));
  } else if (absl::StripAsciiWhitespace(text).empty()) {
    return std::string();
  }
  absl::StatusOr<std::string> token = ParseToken(text);
  return token.ok() ? token : Within(path.empty() ? "$TDREDUCE_TOKEN" : path, token.status());
}

// Messages repeat a path, so a secret that was typed in the place of one must not get that far.
absl::Status CheckAreNotSecrets(const ConnectionArguments& arguments) {
  for (const std::string& path :
       {arguments.tls_ca_file, arguments.tls_cert_file, arguments.tls_key_file}) {
    if (HoldsPem(path)) {
      return Invalid("--tls-ca, --tls-cert and --tls-key take a file's name, not its contents");
    }
  }
  if (!arguments.token_file.empty() &&
      arguments.token_file == absl::StripAsciiWhitespace(arguments.options.token)) {
    return Invalid("--token-file takes a file's name, not the token");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Client> MakeClient(const ConnectionArguments& arguments) {
  if (arguments.local) return Client::Local(*arguments.local);
  TDREDUCE_RETURN_IF_ERROR(CheckAreNotSecrets(arguments));
  ClientOptions options = arguments.options;
  TlsOptions tls;
  TDREDUCE_ASSIGN_OR_RETURN(tls.ca_pem, ReadPem(arguments.tls_ca_file));
  TDREDUCE_ASSIGN_OR_RETURN(tls.cert_pem, ReadPem(arguments.tls_cert_file));
  TDREDUCE_ASSIGN_OR_RETURN(tls.key_pem, ReadPem(arguments.tls_key_file));
  if (arguments.tls || !tls.ca_pem.empty() || !tls.cert_pem.empty() || !tls.key_pem.empty())
    options.tls = tls;
  TDREDUCE_ASSIGN_OR_RETURN(options.token, ReadToken(arguments));
  return Client::Create(arguments.server, options);
}

}  // namespace tdreduce::cli
