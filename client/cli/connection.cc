#include "client/cli/connection.h"

#include "absl/strings/ascii.h"
#include "client/cli/files.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

// Empty only if no file is named, since an empty setting would silently mean the default.
absl::StatusOr<std::string> ReadText(const std::string& path) {
  if (path.empty()) return std::string();
  const absl::StatusOr<std::shared_ptr<Bytes>> file = OpenFile(path);
  absl::StatusOr<std::string> text = file.ok() ? (*file)->Text() : file.status();
  if (!text.ok()) return Within(path, text.status());
  absl::StripAsciiWhitespace(&*text);
  if (text->empty()) return Invalid(path, ": is empty");
  return text;
}

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  TDREDUCE_ASSIGN_OR_RETURN(std::string text, ReadText(path));
  if (!text.empty() && text.find("-----BEGIN ") == std::string::npos) {
    return Invalid(path, ": is not in PEM format");
  }
  return text;
}

}  // namespace

absl::StatusOr<Client> MakeClient(const ConnectionArguments& arguments) {
  ClientOptions options = arguments.options;
  TlsOptions tls;
  TDREDUCE_ASSIGN_OR_RETURN(tls.ca_pem, ReadPem(arguments.tls_ca_file));
  TDREDUCE_ASSIGN_OR_RETURN(tls.cert_pem, ReadPem(arguments.tls_cert_file));
  TDREDUCE_ASSIGN_OR_RETURN(tls.key_pem, ReadPem(arguments.tls_key_file));
  if (arguments.tls || !tls.ca_pem.empty() || !tls.cert_pem.empty() || !tls.key_pem.empty())
    options.tls = tls;
  if (!arguments.token_file.empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(options.token, ReadText(arguments.token_file));
  }
  absl::StripAsciiWhitespace(&options.token);  // A secret's newline reaches the environment too.
  return Client::Create(arguments.server, options);
}

}  // namespace tdreduce::cli
