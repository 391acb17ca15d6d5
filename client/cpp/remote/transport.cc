#include "client/cpp/remote/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <future>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "client/cpp/advice.h"
#include "client/cpp/remote/target.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// With the default interval, a call to a frozen server ends within 30 s: 10 until a ping, 10 for
// its answer, 5 for a new connection, and under 3 in the pauses between retries. The answer needs
// over 5 s, since that is how often gRPC reads a connection whose caller is busy with something
// else.
constexpr absl::Duration kPingTimeout = absl::Seconds(10);
constexpr absl::Duration kConnectTimeout = absl::Seconds(5);
// A server closes a connection that pings more often.
constexpr absl::Duration kMinPingInterval = absl::Seconds(5);
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kMaxBackoff = absl::Seconds(5);
constexpr absl::Duration kMaxPushback = absl::Seconds(30);
// The payload of a status that holds the pause which an overloaded server asked for.
constexpr char kPushbackDetail[] = "tdreduce/pushback";

bool MaySendToken(const std::string& address, const ClientOptions& options) {
  if (options.tls || options.allow_insecure_token || IsLocalTarget(address)) return true;
  const char* allowed = std::getenv("TDREDUCE_ALLOW_INSECURE_TOKEN");
  return allowed != nullptr && std::string_view(allowed) == "1";
}

// gRPC takes INT_MAX for never.
int Milliseconds(absl::Duration duration) {
  return static_cast<int>(std::min<int64_t>(absl::ToInt64Milliseconds(duration), INT_MAX - 1));
}

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address,
                                           const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");
  // gRPC's own retries silently skip requests over 256 KiB.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, Milliseconds(kFirstBackoff));
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, Milliseconds(kMaxBackoff));
  // Despite its name, this is how long a connection may take to come up.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, Milliseconds(kConnectTimeout));
  // gRPC pings only during calls. Pings also set TCP_USER_TIMEOUT, which bounds the wait for a
  // write to a peer that has stopped reading, so they are never quite turned off.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(options.ping_interval));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(kPingTimeout));
  arguments.SetInt("grpc.http2.ping_timeout_ms", Milliseconds(kPingTimeout));  // For newer gRPC.
  // A call sends no data while it is queued or computed.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC would follow $http_proxy even to loopback.
  if (IsLocalTarget(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::optional<TlsOptions>& tls = options.tls;
  const auto credentials = tls ? grpc::SslCredentials({tls->ca_pem, tls->key_pem, tls->cert_pem})
                               : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

std::optional<absl::Duration> Pushback(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto trailer = trailers.find("grpc-retry-pushback-ms");
  int64_t milliseconds = 0;
  if (trailer == trailers.end() ||
      !absl::SimpleAtoi({trailer->second.data(), trailer->second.size()}, &milliseconds) ||
      milliseconds < 0) {
    return std::nullopt;
  }
  return std::min(absl::Milliseconds(milliseconds), kMaxPushback);
}

absl::Duration TakePushback(absl::Status& status) {
  absl::Duration pushback;
  if (const auto detail = status.GetPayload(kPushbackDetail)) {
    absl::ParseDuration(std::string(*detail), &pushback);
    status.ErasePayload(kPushbackDetail);
  }
  return pushback;
}

// gRPC puts the cause last, after a paragraph on how it went about connecting.
std::string ConnectionFailure(const std::string& message) {
  const absl::string_view text = absl::StripSuffix(message, ": OK");
  if (!absl::StrContains(text, "last error: ")) return message;
  std::string cause(text.substr(text.rfind(": ") + 2));
  // OpenSSL and BoringSSL spell them differently.
  const std::string words = absl::StrReplaceAll(absl::AsciiStrToLower(message), {{"_", " "}});
  if (absl::StrContains(words, "wrong version number")) cause = "the server does not use TLS";
  return absl::StrContains(words, "handshake failed") ? "the TLS handshake failed: " + cause
                                                      : cause;
}

// Whether nobody listens at the address, unlike a server that is there and turns the client away.
bool FoundNoServer(const std::string& cause) {
  const std::string words = absl::AsciiStrToLower(cause);
  return std::ranges::any_of(std::array{"connection refused", "no such file", "no route",
                                        "unreachable", "dns resolution", "errors resolving"},
                             [&](const char* sign) { return absl::StrContains(words, sign); });
}

// Whether gRPC reset the call, as it does when its buffers are full, which may be another caller's
// doing. An error of the server's own may quote the same word, but has the trailer x-request-id.
bool IsReset(const grpc::Status& status, const grpc::ClientContext& context) {
  return absl::StrContains(status.error_message(), "RST_STREAM") &&
         context.GetServerTrailingMetadata().count("x-request-id") == 0;
}

}  // namespace

absl::Status CheckConnection(const std::string& address, const ClientOptions& options) {
  if (address.empty()) return Invalid("the server's address is empty; expected HOST:PORT");
  if (address.starts_with("http://") || address.starts_with("https://")) {
    return Invalid("the server's address ", Quote(address), " is a URL; expected HOST:PORT");
  }
  if (options.retries < 0) return Invalid("retries is ", options.retries, "; expected 0 or more");
  if (options.ping_interval < kMinPingInterval) {
    return Invalid("the ping interval is ", absl::FormatDuration(options.ping_interval),
                   "; expected at least ", absl::FormatDuration(kMinPingInterval));
  }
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
  return absl::OkStatus();
}

Transport::Transport(std::string address, const ClientOptions& options)
    : address_(std::move(address)), options_(options), channel_(MakeChannel(address_, options)) {}

Deadline Transport::DeadlineAfter(std::optional<absl::Duration> timeout) const {
  const absl::Duration length = timeout.value_or(options_.timeout);
  return {length, absl::Now() + length};
}

absl::StatusOr<codec::ReceivedBytes> Transport::Call(const char* method, codec::Slices request,
                                                     const Deadline& deadline) const {
  // A write can outlive a call that failed, and the slices point into the caller's memory. The
  // future is ready once the last slice has dropped the promise.
  auto in_use = std::make_shared<std::promise<void>>();
  const std::future<void> released = in_use->get_future();
  grpc::ByteBuffer bytes =
      codec::ToByteBuffer({.slices = {request.begin(), request.end()}}, std::move(in_use));
  grpc::ByteBuffer response;
  absl::Status status = Retry(deadline, [&] { return Try(method, bytes, deadline, response); });
  bytes.Clear();
  released.wait();
  if (!status.ok()) return status;
  return codec::ReceivedBytes(response);
}

absl::Status Transport::Retry(const Deadline& deadline,
                              absl::FunctionRef<absl::Status()> attempt) const {
  absl::Duration backoff = kFirstBackoff;
  for (int retries_left = options_.retries;; --retries_left) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    // The jitter keeps clients that were refused together from returning together.
    const absl::Duration pause =
        std::max(backoff, TakePushback(status)) * absl::Uniform(absl::BitGen(), 1.0, 1.5);
    if (retries_left == 0 || absl::Now() + pause >= deadline.time) return status;
    Pause(pause);
    backoff = std::min(2 * backoff, kMaxBackoff);
  }
}

std::string Transport::PathOf(const char* method) {
  return absl::StrCat("/tdreduce.v1.ReductionService/", method);
}

void Transport::Prepare(int64_t message_bytes, const Deadline& deadline,
                        grpc::ClientContext& context) const {
  context.set_deadline(absl::ToChronoTime(deadline.time));
  context.AddMetadata("tdreduce-message-bytes", absl::StrCat(message_bytes));
  if (!options_.token.empty()) context.AddMetadata("authorization", "Bearer " + options_.token);
}

absl::Status Transport::Try(const char* method, const grpc::ByteBuffer& request,
                            const Deadline& deadline, grpc::ByteBuffer& response) const {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  Prepare(static_cast<int64_t>(request.Length()), deadline, context);
  const std::string path = PathOf(method);
  const auto call = Stub().PrepareUnaryCall(&context, path, request, &queue);
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return Explain(status, context, deadline);
}

void Transport::Pause(absl::Duration pause) const {
  if (channel_->GetState(true) == GRPC_CHANNEL_READY) {
    absl::SleepFor(pause);
  } else {  // A channel makes progress on connecting only while someone waits on it.
    channel_->WaitForConnected(absl::ToChronoTime(absl::Now() + pause));
  }
}

absl::Status Transport::Explain(const grpc::Status& status, const grpc::ClientContext& context,
                                const Deadline& deadline) const {
  const std::string message = status.error_message();
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  // This client drops the status of a call that it cancels itself. So the server cancelled this
  // one, as it does when it shuts down.
  if (code == absl::StatusCode::kCancelled) {
    return absl::UnavailableError(address_ + " is unavailable: it cancelled the call");
  }
  if (code == absl::StatusCode::kUnavailable) {
    std::string text = address_ + " is unavailable: " + ConnectionFailure(message);
    if (FoundNoServer(message)) absl::StrAppend(&text, kStartAServer, kDoWithoutAServer);
    return absl::UnavailableError(text);
  }
  // Long before our deadline, this code means that the server gave up waiting for a message, and
  // its own text is passed on.
  if (code == absl::StatusCode::kDeadlineExceeded &&
      absl::Now() + absl::Seconds(1) >= deadline.time) {
    return absl::DeadlineExceededError(
        absl::StrCat(address_, " did not answer within ", absl::FormatDuration(deadline.timeout)));
  }
  if (IsReset(status, context)) {
    return absl::UnavailableError(address_ + " is unavailable: it reset the call");
  }
  if (code != absl::StatusCode::kResourceExhausted) return {code, message};
  if (const std::optional<absl::Duration> pushback = Pushback(context)) {
    absl::Status overload = absl::UnavailableError(address_ + " is overloaded: " + message);
    // Cord's constructor from a temporary has another symbol under Clang than in GCC's Abseil.
    const std::string pause = absl::FormatDuration(*pushback);
    overload.SetPayload(kPushbackDetail, absl::Cord(pause));
    return overload;
  }
  return {code, message};
}

}  // namespace sdk
}  // namespace tdreduce
