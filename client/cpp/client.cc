#include "tdreduce/client.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "client/cpp/cutting/ask.h"
#include "client/cpp/cutting/merge.h"
#include "client/cpp/rpcs.h"
#include "client/cpp/remote/target.h"
#include "client/cpp/remote/transport.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {
inline namespace sdk {
namespace {

bool MaySendToken(const std::string& address, const ClientOptions& options) {
  if (options.tls || options.allow_insecure_token || IsLocalTarget(address)) return true;
  const char* allowed = std::getenv("TDREDUCE_ALLOW_INSECURE_TOKEN");
  return allowed != nullptr && std::string_view(allowed) == "1";
}

}  // namespace

absl::StatusOr<Client> Client::Create(const std::string& address, const ClientOptions& options) {
  if (address.empty()) return Invalid("the server's address is empty; expected HOST:PORT");
  if (address.starts_with("http://") || address.starts_with("https://")) {
    return Invalid("the server's address ", Quote(address), " is a URL; expected HOST:PORT");
  }
  if (options.retries < 0) return Invalid("retries is ", options.retries, "; expected 0 or more");
  if (!std::ranges::all_of(options.token, absl::ascii_isprint)) {
    return Invalid("the token must be one line of printable ASCII");
  }
  if (options.tls && options.tls->cert_pem.empty() != options.tls->key_pem.empty()) {
    return Invalid("a TLS certificate and its key must be given together");
  }
  if (!options.token.empty() && !MaySendToken(address, options)) {
    return Invalid("the token would go to ", Quote(address),
                   " in clear text; use TLS or, if the network encrypts by itself, set "
                   "TDREDUCE_ALLOW_INSECURE_TOKEN=1 or the option allow_insecure_token");
  }
  return Client(std::make_shared<Transport>(address, options));
}

absl::StatusOr<Reply> Client::Reduce(const Value& input, const std::vector<Reduction>& reductions,
                                     const Weighting& weighting, const CallOptions& options) const {
  return Ask(Rpcs(*this, options), input, /*segments=*/nullptr, reductions, weighting);
}

absl::StatusOr<Reply> Client::SegmentReduce(const Value& input, const Segments& segments,
                                            const std::vector<Reduction>& reductions,
                                            const Weighting& weighting,
                                            const CallOptions& options) const {
  return Ask(Rpcs(*this, options), input, &segments, reductions, weighting);
}

absl::StatusOr<Reply> Client::ScatterReduce(const Value& input, const Value& src,
                                            const Scatter& scatter,
                                            const CallOptions& options) const {
  return Rpcs(*this, options).ScatterReduce(input, src, scatter);
}

absl::StatusOr<Reply> Client::MergePartials(std::span<const PartialResult> partials, int64_t dim,
                                            const CallOptions& options) const {
  return Merge(Rpcs(*this, options), partials, dim);
}

absl::StatusOr<Reply> Client::Evaluate(const Graph& graph, const CallOptions& options) const {
  return Rpcs(*this, options).Evaluate(graph);
}

absl::StatusOr<Capabilities> Client::GetCapabilities() const {
  return Rpcs(*this, {}).GetCapabilities();
}

}  // namespace sdk
}  // namespace tdreduce
