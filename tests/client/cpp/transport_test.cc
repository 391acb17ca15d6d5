// The SDK against servers that misbehave on cue.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tdreduce/client.h"
#include "tdreduce/v1/service.pb.h"
#include "tests/client/cpp/scripted_server.h"
#include "tests/client/cpp/server_process.h"

namespace tdreduce {
namespace {

using ::testing::HasSubstr;

v1::ReduceResponse Seven() {
  v1::ReduceResponse response;
  v1::Tensor& tensor = *response.add_results()->mutable_value()->mutable_tensor();
  tensor.set_dtype(v1::DTYPE_UINT8);
  tensor.set_data("\7");
  return response;
}

ScriptedAnswer Success(int /*call*/ = 0) { return {.messages = {Seven().SerializeAsString()}}; }

ScriptedAnswer Exhausted(const std::string& pushback) {
  return {.status = {grpc::RESOURCE_EXHAUSTED, "no room"},
          .trailers = {{"grpc-retry-pushback-ms", pushback}}};
}

constexpr int64_t kInputBytes = 512 << 10;  // Past the 256 KiB that gRPC would retry by itself.

absl::StatusOr<Reply> Sum(const Client& client, const CallOptions& options = {}) {
  const std::vector<double> input(kInputBytes / 8);
  return client.Reduce(View(input, {kInputBytes / 8}).value(), {{}}, {}, options);
}

TEST(Transport, ResendsALargeRequestAfterUnavailableAndOverload) {
  ScriptedServer server([](int call) {
    if (call == 0) return ScriptedAnswer{.status = {grpc::UNAVAILABLE, "draining"}};
    return call == 1 ? Exhausted("1") : Success();
  });
  const Reply reply = Sum(server.Connect()).value();
  EXPECT_EQ(Elements<uint8_t>(reply.results[0].value)->front(), 7);
  EXPECT_EQ(server.calls().size(), 3);
  EXPECT_GT(server.calls().back().message_bytes.at(0), kInputBytes);
}

TEST(Transport, ACallThatTheServerCancelsIsRetriedFourTimesAndThenUnavailable) {
  ScriptedServer server([](int) { return ScriptedAnswer{.status = grpc::Status::CANCELLED}; });
  EXPECT_EQ(Sum(server.Connect()).status(),
            absl::UnavailableError(server.address() + " is unavailable: it cancelled the call"));
  EXPECT_EQ(server.calls().size(), 5);
}

TEST(Transport, AResetIsRetriedButNotAnErrorThatQuotesOne) {
  const grpc::Status reset(grpc::RESOURCE_EXHAUSTED, "Received RST_STREAM with error code 11");
  ScriptedServer resets(
      [&](int call) { return call == 0 ? ScriptedAnswer{.status = reset} : Success(); });
  EXPECT_TRUE(Sum(resets.Connect()).ok());
  ScriptedServer quotes([&](int) {
    return ScriptedAnswer{.status = reset, .trailers = {{"x-request-id", "1"}}};
  });
  EXPECT_TRUE(absl::IsResourceExhausted(Sum(quotes.Connect()).status()));
  EXPECT_EQ(quotes.calls().size(), 1);
}

TEST(Transport, EveryCallDeclaresItsSize) {
  ScriptedServer server([](int) { return Exhausted("-1"); });
  const Client client = server.Connect();
  const std::vector<uint8_t> large(4 << 20);
  Sum(client).IgnoreError();
  client.Reduce(View(large, {4 << 20}).value(), {{}}).IgnoreError();
  client.GetCapabilities().IgnoreError();
  const std::vector<SeenCall> calls = server.calls();
  ASSERT_EQ(calls.size(), 3);
  EXPECT_EQ(calls[0].method + calls[1].method, "ReduceCompute");
  for (const SeenCall& call : calls) {
    EXPECT_EQ(call.declared_bytes, std::to_string(call.message_bytes.at(0))) << call.method;
  }
}

TEST(Transport, CallsLeaveAFrozenReplica) {
  ServerProcess frozen;
  ScriptedServer healthy(Success);
  const Client client =
      Client::Create("ipv4:" + frozen.address() + "," + healthy.address(),
                     {.timeout = absl::Seconds(120), .ping_interval = absl::Seconds(5)})
          .value();
  // Only the scripted server answers in uint8. The loops wait until both servers have answered.
  const auto is_from_healthy = [&] {
    return Elements<uint8_t>(Sum(client).value().results[0].value).ok();
  };
  while (is_from_healthy()) continue;
  while (!is_from_healthy()) continue;
  frozen.Signal(SIGSTOP);
  EXPECT_TRUE(is_from_healthy());
  EXPECT_TRUE(is_from_healthy());
  frozen.End(SIGKILL);
}

TEST(Transport, LastingOverloadIsUnavailable) {
  ScriptedServer server([](int) { return Exhausted("1"); });
  EXPECT_EQ(Sum(server.Connect({.retries = 1})).status(),
            absl::UnavailableError(server.address() + " is overloaded: no room"));
  EXPECT_EQ(server.calls().size(), 2);
}

TEST(Transport, DoesNotWaitForAPushbackPastTheDeadline) {
  ScriptedServer server([](int) { return Exhausted("30000"); });
  EXPECT_TRUE(absl::IsUnavailable(Sum(server.Connect({.timeout = absl::Seconds(20)})).status()));
  EXPECT_EQ(server.calls().size(), 1);
}

TEST(Transport, ALimitIsFinal) {
  for (const char* pushback : {"", "-1", "soon"}) {
    ScriptedServer server([&](int) { return Exhausted(pushback); });
    EXPECT_EQ(Sum(server.Connect()).status(), absl::ResourceExhaustedError("no room"));
    EXPECT_EQ(server.calls().size(), 1);
  }
}

TEST(Transport, TimesOutOnAServerThatNeverReads) {
  ScriptedServer server([](int) { return ScriptedAnswer{.never = true}; });
  EXPECT_EQ(Sum(server.Connect(), {.timeout = absl::Milliseconds(200)}).status(),
            absl::DeadlineExceededError(server.address() + " did not answer within 200ms"));
}

TEST(Transport, TakesTurnsAmongAddresses) {
  ScriptedServer first(Success);
  ScriptedServer second(Success);
  const Client client = Client::Create("ipv4:" + first.address() + "," + second.address()).value();
  for (int call = 0; call < 200 && std::min(first.calls().size(), second.calls().size()) < 2;
       ++call) {
    ASSERT_TRUE(Sum(client).ok());
  }
  EXPECT_GE(first.calls().size(), 2);
  EXPECT_GE(second.calls().size(), 2);
}

TEST(Transport, ValidateOnlyUploadsNoElements) {
  ScriptedServer server(Success);
  ASSERT_TRUE(Sum(server.Connect(), {.validate_only = true}).ok());
  EXPECT_LT(server.calls().back().message_bytes.at(0), 100);
}

TEST(Transport, ReadsTheMetricsOfANewerServer) {
  v1::ReduceResponse response = Seven();
  response.mutable_metrics()->set_fallback_reason(v1::FALLBACK_REASON_OUT_OF_MEMORY);
  response.mutable_metrics()->set_fallback_detail("cudaMalloc failed");
  const std::string field_99 = "\x98\x06\x01";
  ScriptedServer server(
      [&](int) { return ScriptedAnswer{.messages = {response.SerializeAsString() + field_99}}; });
  const Metrics metrics = Sum(server.Connect()).value().metrics;
  EXPECT_EQ(metrics.fallback_reason, FallbackReason::kOutOfMemory);
  EXPECT_EQ(metrics.fallback_detail, "cudaMalloc failed");
}

TEST(Transport, AMalformedReplyIsInternal) {
  v1::ReduceResponse short_data = Seven();
  short_data.mutable_results(0)->mutable_value()->mutable_tensor()->add_shape(1000);
  const std::vector<std::string> replies = {"\xFF\xFF", "", short_data.SerializeAsString()};
  ScriptedServer server([&](int call) { return ScriptedAnswer{.messages = {replies.at(call)}}; });
  for (size_t i = 0; i < replies.size(); ++i) {
    const absl::Status status = Sum(server.Connect()).status();
    EXPECT_TRUE(absl::IsInternal(status)) << status;
    EXPECT_THAT(std::string(status.message()), HasSubstr(server.address()));
  }
}

TEST(Transport, RefusesOptionsThatGrpcWouldAbortOn) {
  for (const ClientOptions& options :
       {ClientOptions{.token = "two\nlines"}, ClientOptions{.tls = TlsOptions{.key_pem = "alone"}},
        ClientOptions{.retries = -1}, ClientOptions{.ping_interval = absl::Seconds(1)}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Client::Create("127.0.0.1:0", options).status()));
  }
  EXPECT_TRUE(absl::IsInvalidArgument(Client::Create("").status()));
}

}  // namespace
}  // namespace tdreduce
