#include "client/cpp/remote/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "client/cpp/remote/target.h"
#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// How long gRPC may hold a written message before the call is checked for having ended.
constexpr std::chrono::milliseconds kReleasePatience{10};
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kMaxBackoff = absl::Seconds(5);
constexpr absl::Duration kMaxPushback = absl::Seconds(30);
// The payload of a status that holds the pause which an overloaded server asked for.
constexpr char kPushbackDetail[] = "tdreduce/pushback";

std::string PathOf(const char* method) {
  return absl::StrCat("/tdreduce.v1.ReductionService/", method);
}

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
  // gRPC would follow $http_proxy even to loopback.
  if (IsLocalTarget(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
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

Deadline Transport::DeadlineAfter(std::optional<absl::Duration> timeout) const {
  const absl::Duration length = timeout.value_or(options_.timeout);
  return {length, absl::Now() + length};
}

absl::StatusOr<codec::ReceivedBytes> Transport::Call(const char* method, codec::Encoded request,
                                                     const Deadline& deadline) const {
  // A write can outlive a call that failed, and the slices point into the caller's memory. The
  // future is ready once the last slice has dropped the promise.
  auto in_use = std::make_shared<std::promise<void>>();
  const std::future<void> released = in_use->get_future();
  grpc::ByteBuffer bytes = codec::ToByteBuffer(std::move(request), std::move(in_use));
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

void Transport::Prepare(const Deadline& deadline, grpc::ClientContext& context) const {
  context.set_deadline(absl::ToChronoTime(deadline.time));
  if (!options_.token.empty()) context.AddMetadata("authorization", "Bearer " + options_.token);
}

absl::Status Transport::Try(const char* method, const grpc::ByteBuffer& request,
                            const Deadline& deadline, grpc::ByteBuffer& response) const {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  Prepare(deadline, context);
  const std::string path = PathOf(method);
  const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(&context, path, request, &queue);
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
  // A call that is cancelled here is never asked for its status. So the server did it, as one does
  // that is shutting down.
  if (code == absl::StatusCode::kCancelled) {
    return absl::UnavailableError(address_ + " is unavailable: it cancelled the call");
  }
  if (code == absl::StatusCode::kUnavailable) {
    return absl::UnavailableError(address_ + " is unavailable: " + ConnectionFailure(message));
  }
  // Long before the deadline, it is the server that has tired of waiting for a chunk.
  if (code == absl::StatusCode::kDeadlineExceeded &&
      absl::Now() + absl::Seconds(1) >= deadline.time) {
    return absl::DeadlineExceededError(
        absl::StrCat(address_, " did not answer within ", absl::FormatDuration(deadline.timeout)));
  }
  if (code != absl::StatusCode::kResourceExhausted) return {code, message};
  if (const std::optional<absl::Duration> pushback = Pushback(context)) {
    absl::Status overload = absl::UnavailableError(address_ + " is overloaded: " + message);
    // Cord's constructor from a temporary has another symbol under Clang than in GCC's Abseil.
    const std::string pause = absl::FormatDuration(*pushback);
    overload.SetPayload(kPushbackDetail, absl::Cord(pause));
    return overload;
  }
  // gRPC refuses an oversized request before the server sees it, in words that name no setting.
  int64_t size = 0;
  int64_t limit = 0;
  if (!ReadSizeRefusal(message, size, limit)) return {code, message};
  return TooLarge("the request has ", size, " bytes, but ", address_, " takes at most ", limit,
                  "; send less at once, or raise the server's --max_message_mb");
}

Transport::Upload::Upload(const Transport& transport, const char* method, const Deadline& deadline)
    : transport_(transport), deadline_(deadline), pending_(true) {
  transport.Prepare(deadline, *context_);
  call_ = grpc::GenericStub(transport.channel_).PrepareCall(&*context_, PathOf(method), &queue_);
  call_->StartCall(this);
}

Transport::Upload::~Upload() {
  if (!outcome_) {
    context_->TryCancel();
    Await();
    End();
  }
  AwaitRelease();
}

absl::Status Transport::Upload::Write(codec::Encoded message, std::shared_ptr<const void> owner) {
  TDREDUCE_RETURN_IF_ERROR(AwaitOrEnd());
  using Owners = std::pair<std::shared_ptr<const void>, std::shared_ptr<const void>>;
  call_->Write(
      codec::ToByteBuffer(std::move(message), std::make_shared<Owners>(in_use_, std::move(owner))),
      this);
  pending_ = true;
  return absl::OkStatus();
}

absl::Status Transport::Upload::Flush() {
  AwaitOrEnd().IgnoreError();
  AwaitRelease();
  return outcome_.value_or(absl::OkStatus());
}

absl::StatusOr<codec::ReceivedBytes> Transport::Upload::Finish() {
  TDREDUCE_RETURN_IF_ERROR(AwaitOrEnd());
  call_->WritesDone(this);
  pending_ = true;
  Await();
  End();
  TDREDUCE_RETURN_IF_ERROR(*outcome_);
  outcome_ = absl::FailedPreconditionError("the stream is finished");
  return codec::ReceivedBytes(response_);
}

void Transport::Upload::Poll(absl::Time until) {
  void* tag = nullptr;
  bool ok = false;
  if (queue_.AsyncNext(&tag, &ok, absl::ToChronoTime(until)) != grpc::CompletionQueue::GOT_EVENT) {
    return;
  }
  if (tag == &response_) {
    reading_ = Reading::kDone;
  } else {
    pending_ = false;
    failed_ = !ok;
  }
}

bool Transport::Upload::Await() {
  while (pending_) Poll(absl::InfiniteFuture());
  return !failed_;
}

void Transport::Upload::StartReading() {
  if (reading_ != Reading::kNotStarted) return;
  reading_ = Reading::kStarted;
  call_->Read(&response_, &response_);
}

void Transport::Upload::End() {
  StartReading();
  while (reading_ != Reading::kDone) Poll(absl::InfiniteFuture());
  grpc::Status status;
  call_->Finish(&status, this);
  pending_ = true;
  Await();
  outcome_ = transport_.Explain(status, *context_, deadline_);
}

absl::Status Transport::Upload::AwaitOrEnd() {
  if (outcome_) return *outcome_;
  if (Await() && reading_ != Reading::kDone) return absl::OkStatus();
  End();
  if (outcome_->ok()) {
    outcome_ = absl::InternalError(transport_.address_ + " answered before the stream had ended");
  }
  return *outcome_;
}

void Transport::Upload::AwaitRelease() {
  const std::future<void> released = in_use_->get_future();
  in_use_ = std::make_shared<std::promise<void>>();
  // A call that has ended may hold its last message for as long as it exists. If the server ended
  // it midway through that message, the write still succeeds, and only a read shows the end.
  while (!outcome_ && released.wait_for(kReleasePatience) != std::future_status::ready) {
    StartReading();
    Poll(absl::Now() + absl::Milliseconds(1));
    AwaitOrEnd().IgnoreError();
  }
  if (outcome_) {
    call_.reset();
    context_.reset();
  }
  released.wait();
}

}  // namespace sdk
}  // namespace tdreduce
