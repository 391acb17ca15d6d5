#include "client/cpp/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <future>

#include "absl/random/random.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"

namespace tdreduce {
inline namespace sdk {
namespace {

constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kMaxBackoff = absl::Seconds(5);
constexpr absl::Duration kMaxPushback = absl::Seconds(30);

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address,
                                           const std::optional<TlsOptions>& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");
  // gRPC's own retries silently skip requests over 256 KiB.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, absl::ToInt64Milliseconds(kFirstBackoff));
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, absl::ToInt64Milliseconds(kMaxBackoff));
  // Servers allow a ping every five minutes. Turning pings on also sets TCP_USER_TIMEOUT, which
  // bounds the wait for a write to a peer that has stopped reading.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 360'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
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

// Reads "... larger than max (SIZE vs. LIMIT)".
bool ReadSizeRefusal(absl::string_view message, int64_t& size, int64_t& limit) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(message, "larger than max (");
  const std::pair<absl::string_view, absl::string_view> numbers =
      absl::StrSplit(absl::StripSuffix(parts.second, ")"), " vs. ");
  return absl::SimpleAtoi(numbers.first, &size) && absl::SimpleAtoi(numbers.second, &limit);
}

}  // namespace

Transport::Transport(std::string address, const ClientOptions& options)
    : address_(std::move(address)),
      options_(options),
      channel_(MakeChannel(address_, options.tls)) {}

absl::StatusOr<codec::ReceivedBytes> Transport::Call(const char* method, codec::Encoded request,
                                                     std::optional<absl::Duration> timeout) const {
  // A write can outlive a call that failed, and the slices point into the caller's memory. The
  // future is ready once the last slice has dropped the promise.
  auto in_use = std::make_shared<std::promise<void>>();
  const std::future<void> released = in_use->get_future();
  absl::StatusOr<codec::ReceivedBytes> response =
      Retry(absl::StrCat("/tdreduce.v1.ReductionService/", method),
            codec::ToByteBuffer(std::move(request), std::move(in_use)),
            timeout.value_or(options_.timeout));
  released.wait();
  return response;
}

absl::StatusOr<codec::ReceivedBytes> Transport::Retry(const std::string& path,
                                                      const grpc::ByteBuffer& request,
                                                      absl::Duration timeout) const {
  const absl::Time deadline = absl::Now() + timeout;
  absl::Duration backoff = kFirstBackoff;
  for (int retries_left = options_.retries;; --retries_left) {
    Attempt attempt = Try(path, request, deadline);
    if (attempt.status.ok()) return codec::ReceivedBytes(attempt.response);
    // The jitter keeps clients that were refused together from returning together.
    const absl::Duration pause = std::max(backoff, attempt.pushback.value_or(backoff)) *
                                 absl::Uniform(absl::BitGen(), 1.0, 1.5);
    const bool transient = absl::IsUnavailable(attempt.status) || attempt.pushback.has_value();
    if (!transient || retries_left == 0 || absl::Now() + pause >= deadline) {
      return Explain(attempt, timeout);
    }
    Pause(pause);
    backoff = std::min(2 * backoff, kMaxBackoff);
  }
}

Transport::Attempt Transport::Try(const std::string& path, const grpc::ByteBuffer& request,
                                  absl::Time deadline) const {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(deadline));
  if (!options_.token.empty()) context.AddMetadata("authorization", "Bearer " + options_.token);

  Attempt attempt;
  grpc::Status status;
  const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(&context, path, request, &queue);
  call->StartCall();
  call->Finish(&attempt.response, &status, &attempt);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);

  attempt.status = {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  // Nothing here cancels a call, so the server did, as one does that is shutting down.
  if (absl::IsCancelled(attempt.status)) {
    attempt.status = absl::UnavailableError("it cancelled the call");
  }
  if (absl::IsResourceExhausted(attempt.status)) attempt.pushback = Pushback(context);
  return attempt;
}

void Transport::Pause(absl::Duration pause) const {
  if (channel_->GetState(true) == GRPC_CHANNEL_READY) {
    absl::SleepFor(pause);
  } else {  // A channel makes progress on connecting only while someone waits on it.
    channel_->WaitForConnected(absl::ToChronoTime(absl::Now() + pause));
  }
}

absl::Status Transport::Explain(const Attempt& attempt, absl::Duration timeout) const {
  const absl::string_view message = attempt.status.message();
  if (attempt.pushback) {
    return absl::UnavailableError(absl::StrCat(address_, " is overloaded: ", message));
  }
  if (absl::IsDeadlineExceeded(attempt.status)) {
    return absl::DeadlineExceededError(
        absl::StrCat(address_, " did not answer within ", absl::FormatDuration(timeout)));
  }
  // gRPC refuses an oversized request before the server sees it, in words that name no setting.
  int64_t size = 0;
  int64_t limit = 0;
  if (absl::IsResourceExhausted(attempt.status) && ReadSizeRefusal(message, size, limit)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the request has ", size, " bytes, but ", address_, " takes at most ", limit,
                     "; send fewer tensors at once, or raise the server's --max_message_mb"));
  }
  if (!absl::IsUnavailable(attempt.status)) return attempt.status;
  // gRPC wraps the cause of a failed connection in several layers of its own words.
  const bool wrapped = absl::StrContains(message, "last error: ");
  return absl::UnavailableError(absl::StrCat(
      address_, " is unavailable: ", wrapped ? message.substr(message.rfind(": ") + 2) : message));
}

}  // namespace sdk
}  // namespace tdreduce
