#include "server/grpc/rpc_lifecycle.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "engine/support/status.h"
#include "server/admission/overload.h"
#include "server/telemetry/log.h"
#include "server/telemetry/traceparent.h"

namespace tdreduce::server {
namespace {

constexpr const char* kRequestIdKey = "x-request-id";
constexpr const char* kMessageBytesKey = "tdreduce-message-bytes";
constexpr size_t kMaxRequestIdBytes = 128;
// Clients cap trailers at 8 KiB, and percent-encoding can turn each byte of an error into three.
constexpr size_t kMaxErrorBytes = 2048;

uint64_t RandomBits() {
  thread_local std::mt19937_64 generator(uint64_t{std::random_device()()} << 32 |
                                         std::random_device()());
  return generator();
}

std::string_view Header(const grpc::CallbackServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

std::string RequestId(const grpc::CallbackServerContext& context) {
  const std::string_view given = Header(context, kRequestIdKey);
  if (!given.empty() && given.size() <= kMaxRequestIdBytes &&
      std::ranges::all_of(given, absl::ascii_isgraph)) {
    return std::string(given);
  }
  return absl::StrCat(absl::Hex(RandomBits(), absl::kZeroPad16));
}

std::string Shortened(std::string text) {
  if (text.size() <= kMaxErrorBytes) return text;
  size_t kept = kMaxErrorBytes;
  while (kept > 0 && (text[kept] & 0xC0) == 0x80) --kept;  // Keeps UTF-8 characters whole.
  return text.substr(0, kept) + "...";
}

bool IsServerFault(const absl::Status& status) {
  return absl::IsInternal(status) || absl::IsUnavailable(status) || absl::IsUnknown(status);
}

}  // namespace

RpcLifecycle::RpcLifecycle(const Runtime& runtime, const std::string& method,
                           grpc::CallbackServerContext& context)
    : runtime_(runtime),
      method_(method),
      context_(context),
      request_id_(RequestId(context)),
      traceparent_(ValidTraceparent(Header(context, "traceparent"))) {
  runtime_.metrics.CallStarted(method_);
}

absl::Status RpcLifecycle::Authenticate() const {
  return runtime_.token.Check(Header(context_, "authorization"));
}

absl::StatusOr<std::optional<int64_t>> RpcLifecycle::DeclaredMessageBytes() const {
  const std::string_view text = Header(context_, kMessageBytesKey);
  if (text.empty()) return std::nullopt;
  int64_t bytes = 0;
  if (!absl::SimpleAtoi(std::string(text), &bytes) || bytes < 0) {
    return Invalid("the header ", kMessageBytesKey, " is \"", std::string(text),
                   "\"; expected a number of bytes");
  }
  return bytes;
}

Cancellation::Clock::time_point RpcLifecycle::Deadline() const {
  const auto left = context_.deadline() - std::chrono::system_clock::now();
  return left > std::chrono::years(1) ? Cancellation::Clock::time_point::max()
                                      : Cancellation::Clock::now() + left;
}

grpc::Status RpcLifecycle::Conclude(const absl::Status& status) {
  context_.AddTrailingMetadata(kRequestIdKey, request_id_);
  if (OverloadCause(status)) {
    // Clients wait exactly as long as told, so the jitter that spreads their retries is added here.
    context_.AddTrailingMetadata("grpc-retry-pushback-ms", absl::StrCat(250 + RandomBits() % 750));
  }
  return {static_cast<grpc::StatusCode>(status.code()), Shortened(std::string(status.message()))};
}

void RpcLifecycle::Ended(const absl::Status& status, const CallRecord& record) {
  const double seconds = stopwatch_.Lap();
  runtime_.metrics.CallEnded(method_, status, seconds, record);

  const FallbackReason fallback =
      record.report ? record.report->fallback_reason : FallbackReason::kNone;
  Level level = status.ok() ? Level::kDebug : Level::kInfo;
  // An unhealthy GPU is logged once, when it fails, and not again by every call.
  if (fallback == FallbackReason::kOutOfMemory || fallback == FallbackReason::kDeviceFault) {
    level = Level::kWarning;
  }
  if (IsServerFault(status)) level = Level::kError;
  if (!IsLogged(level)) return;

  std::vector<LogField> fields = {{"request_id", request_id_},
                                  {"method", method_},
                                  {"peer", peer_},
                                  {"code", CodeName(status.code())},
                                  {"seconds", seconds}};
  if (!traceparent_.empty()) fields.emplace_back("traceparent", traceparent_);
  // The text of other errors can quote the caller's keys and elements.
  if (IsServerFault(status)) fields.emplace_back("error", std::string(status.message()));
  if (const auto cause = OverloadCause(status)) fields.emplace_back("overload", *cause);
  if (record.read_bytes > 0) fields.emplace_back("read_bytes", record.read_bytes);
  if (record.report) {
    fields.emplace_back("device", DeviceName(record.report->device));
    fields.emplace_back("input_bytes", record.input_bytes);
    fields.emplace_back("output_bytes", record.output_bytes);
  }
  if (fallback != FallbackReason::kNone) {
    fields.emplace_back("fallback", record.report->fallback_detail);
  }
  Log(level, "call", fields);
}

}  // namespace tdreduce::server
