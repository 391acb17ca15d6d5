// The SDK against servers that misbehave on cue.
#include <gmock/gmock.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>

#include <atomic>
#include <functional>

#include "absl/strings/str_cat.h"
#include "tdreduce/client.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce {
namespace {

using ::testing::HasSubstr;

struct Answer {
  grpc::Status status;
  std::string message;
  std::string pushback;
  bool never = false;  // Waits for the client to give up.
};

// Answers the n-th call, counted from 0, with `script(n)`.
class ScriptedServer : public grpc::CallbackGenericService {
 public:
  explicit ScriptedServer(std::function<Answer(int)> script) : script_(std::move(script)) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    builder.SetMaxReceiveMessageSize(-1);
    builder.RegisterCallbackGenericService(this);
    server_ = builder.BuildAndStart();
  }

  std::string address() const { return absl::StrCat("127.0.0.1:", port_); }
  Client Connect(const ClientOptions& options = {}) const {
    return Client::Create(address(), options).value();
  }
  int calls() const { return calls_; }
  size_t last_request_bytes() const { return last_request_bytes_; }

 private:
  class Call : public grpc::ServerGenericBidiReactor {
   public:
    Call(ScriptedServer& server, Answer answer) : server_(server), answer_(std::move(answer)) {
      if (!answer_.never) StartRead(&buffer_);
    }
    void OnReadDone(bool /*ok*/) override {
      server_.last_request_bytes_ = buffer_.Length();
      if (!answer_.status.ok()) return Finish(answer_.status);
      const grpc::Slice slice(answer_.message);
      buffer_ = grpc::ByteBuffer(&slice, 1);
      StartWriteAndFinish(&buffer_, {}, answer_.status);
    }
    void OnCancel() override {
      if (answer_.never) Finish(grpc::Status::CANCELLED);
    }
    void OnDone() override { delete this; }

   private:
    ScriptedServer& server_;
    const Answer answer_;
    grpc::ByteBuffer buffer_;
  };

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    Answer answer = script_(calls_++);
    if (!answer.pushback.empty()) {
      context->AddTrailingMetadata("grpc-retry-pushback-ms", answer.pushback);
    }
    return new Call(*this, std::move(answer));
  }

  const std::function<Answer(int)> script_;
  std::atomic<int> calls_ = 0;
  std::atomic<size_t> last_request_bytes_ = 0;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

v1::ReduceResponse Seven() {
  v1::ReduceResponse response;
  v1::Tensor& tensor = *response.add_results()->mutable_value()->mutable_tensor();
  tensor.set_dtype(v1::DTYPE_UINT8);
  tensor.set_data("\7");
  return response;
}

Answer Success(int /*call*/ = 0) { return {.message = Seven().SerializeAsString()}; }

Answer Exhausted(const std::string& pushback) {
  return {.status = {grpc::RESOURCE_EXHAUSTED, "no room"}, .pushback = pushback};
}

constexpr int64_t kInputBytes = 2 << 20;  // Past the 256 KiB that gRPC would retry by itself.

absl::StatusOr<Reply> Sum(const Client& client, const CallOptions& options = {}) {
  const std::vector<uint8_t> input(kInputBytes);
  return client.Reduce(View(input, {kInputBytes}).value(), {{}}, {}, options);
}

TEST(Transport, ResendsALargeRequestAfterUnavailableAndOverload) {
  ScriptedServer server([](int call) {
    if (call == 0) return Answer{.status = {grpc::UNAVAILABLE, "draining"}};
    return call == 1 ? Exhausted("1") : Success();
  });
  const Reply reply = Sum(server.Connect()).value();
  EXPECT_EQ(Elements<uint8_t>(reply.results[0].value)->front(), 7);
  EXPECT_EQ(server.calls(), 3);
  EXPECT_GT(server.last_request_bytes(), kInputBytes);
}

TEST(Transport, ACallThatTheServerCancelsIsRetriedFourTimesAndThenUnavailable) {
  ScriptedServer server([](int) { return Answer{.status = grpc::Status::CANCELLED}; });
  EXPECT_EQ(Sum(server.Connect()).status(),
            absl::UnavailableError(server.address() + " is unavailable: it cancelled the call"));
  EXPECT_EQ(server.calls(), 5);
}

TEST(Transport, LastingOverloadIsUnavailable) {
  ScriptedServer server([](int) { return Exhausted("1"); });
  EXPECT_EQ(Sum(server.Connect({.retries = 1})).status(),
            absl::UnavailableError(server.address() + " is overloaded: no room"));
  EXPECT_EQ(server.calls(), 2);
}

TEST(Transport, DoesNotWaitForAPushbackPastTheDeadline) {
  ScriptedServer server([](int) { return Exhausted("30000"); });
  EXPECT_TRUE(absl::IsUnavailable(Sum(server.Connect({.timeout = absl::Seconds(20)})).status()));
  EXPECT_EQ(server.calls(), 1);
}

TEST(Transport, ALimitIsFinal) {
  for (const char* pushback : {"", "-1", "soon"}) {
    ScriptedServer server([&](int) { return Exhausted(pushback); });
    EXPECT_EQ(Sum(server.Connect()).status(), absl::ResourceExhaustedError("no room"));
    EXPECT_EQ(server.calls(), 2);  // The second asks for the limits, to cut the input by.
  }
}

TEST(Transport, TimesOutOnAServerThatNeverReads) {
  ScriptedServer server([](int) { return Answer{.never = true}; });
  EXPECT_EQ(Sum(server.Connect(), {.timeout = absl::Milliseconds(200)}).status(),
            absl::DeadlineExceededError(server.address() + " did not answer within 200ms"));
}

TEST(Transport, TakesTurnsAmongAddresses) {
  ScriptedServer first(Success);
  ScriptedServer second(Success);
  const Client client = Client::Create("ipv4:" + first.address() + "," + second.address()).value();
  for (int call = 0; call < 200 && std::min(first.calls(), second.calls()) < 2; ++call) {
    ASSERT_TRUE(Sum(client).ok());
  }
  EXPECT_GE(first.calls(), 2);
  EXPECT_GE(second.calls(), 2);
}

TEST(Transport, ValidateOnlyUploadsNoElements) {
  ScriptedServer server(Success);
  ASSERT_TRUE(Sum(server.Connect(), {.validate_only = true}).ok());
  EXPECT_LT(server.last_request_bytes(), 100);
}

TEST(Transport, ReadsTheMetricsOfANewerServer) {
  v1::ReduceResponse response = Seven();
  response.mutable_metrics()->set_fallback_reason(v1::FALLBACK_REASON_OUT_OF_MEMORY);
  response.mutable_metrics()->set_fallback_detail("cudaMalloc failed");
  const std::string field_99 = "\x98\x06\x01";
  ScriptedServer server(
      [&](int) { return Answer{.message = response.SerializeAsString() + field_99}; });
  const Metrics metrics = Sum(server.Connect()).value().metrics;
  EXPECT_EQ(metrics.fallback_reason, FallbackReason::kOutOfMemory);
  EXPECT_EQ(metrics.fallback_detail, "cudaMalloc failed");
}

TEST(Transport, AMalformedReplyIsInternal) {
  v1::ReduceResponse short_data = Seven();
  short_data.mutable_results(0)->mutable_value()->mutable_tensor()->add_shape(1000);
  const std::vector<std::string> replies = {"\xFF\xFF", "", short_data.SerializeAsString()};
  ScriptedServer server([&](int call) { return Answer{.message = replies.at(call)}; });
  for (size_t i = 0; i < replies.size(); ++i) {
    const absl::Status status = Sum(server.Connect()).status();
    EXPECT_TRUE(absl::IsInternal(status)) << status;
    EXPECT_THAT(std::string(status.message()), HasSubstr(server.address()));
  }
}

TEST(Transport, RefusesOptionsThatGrpcWouldAbortOn) {
  for (const ClientOptions& options :
       {ClientOptions{.token = "two\nlines"}, ClientOptions{.tls = TlsOptions{.key_pem = "alone"}},
        ClientOptions{.retries = -1}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Client::Create("127.0.0.1:0", options).status()));
  }
  EXPECT_TRUE(absl::IsInvalidArgument(Client::Create("").status()));
}

}  // namespace
}  // namespace tdreduce
