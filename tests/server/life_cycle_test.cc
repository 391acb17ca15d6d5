// What happens to calls when the GPU fails, the caller leaves or the server stops. Scripted
// backends make the timing certain; test_process.py covers what needs a process of its own.
#include <curl/curl.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/sync_stream.h>

#include "grpc/health/v1/health.pb.h"
#include "tests/server/harness.h"

namespace tdreduce::server {
namespace {

using namespace std::chrono_literals;
using Health = grpc::health::v1::HealthCheckResponse;
using testing::HasSubstr;

class LifeCycleTest : public ServerTest {
 protected:
  void TearDown() override { server.reset(); }

  // Streams the sum of so many chunks, each a MiB of ones, and counts those that have left.
  v1::ReduceStreamResponse StreamOnes(int chunks, std::atomic<int>& sent) {
    using Request = v1::ReduceStreamRequest;
    namespace internal = grpc::internal;
    grpc::ClientContext context;
    v1::ReduceStreamResponse reply;
    const std::unique_ptr<grpc::ClientWriter<Request>> writer(
        internal::ClientWriterFactory<Request>::Create(
            channel.get(),
            {"/tdreduce.v1.ReductionService/ReduceStream", internal::RpcMethod::CLIENT_STREAMING},
            &context, &reply));
    writer->Write(FromText<Request>(
        "header { reductions { op: OP_SUM } options { encoding: ENCODING_LISTS } }"));
    auto chunk =
        FromText<Request>("chunk { input { tensor { dtype: DTYPE_INT8 shape: 1048576 } } }");
    chunk.mutable_chunk()->mutable_input()->mutable_tensor()->set_data(std::string(kMiB, 1));
    while (sent < chunks && writer->Write(chunk)) ++sent;
    writer->WriteLast(FromText<Request>("end {}"), {});
    EXPECT_EQ(writer->Finish().error_message(), "");
    return reply;
  }

  // From now on a run on the CPU lasts until it is released or cancelled.
  void HoldRuns() {
    cpu.before_run = [this](const Cancellation& cancellation) {
      if (!holding) return absl::OkStatus();
      ++held;
      EXPECT_TRUE(Eventually([&] { return released || !cancellation.Check().ok(); }));
      --held;
      return cancellation.Check();
    };
  }

  Health::ServingStatus CheckHealth(const std::string& service = "") {
    return Invoke<Health>("/grpc.health.v1.Health/Check", BytesField(1, service)).value().status();
  }

  // Waits for the line, since a call is counted a moment after its client has the reply.
  void ExpectMetric(const std::string& line) {
    std::string page;
    const auto append = [](char* data, size_t, size_t size, void* text) {
      static_cast<std::string*>(text)->append(data, size);
      return size;
    };
    CURL* const curl = curl_easy_init();
    const std::string url = absl::StrCat("http://127.0.0.1:", server->ports().metrics, "/metrics");
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, +append);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &page);
    EXPECT_TRUE(Eventually([&] {
      page.clear();
      return curl_easy_perform(curl) == CURLE_OK && page.find("\n" + line + "\n") != page.npos;
    })) << line;
    curl_easy_cleanup(curl);
  }

  static std::string Handled(const std::string& code, int count, const char* method = "Reduce") {
    return absl::StrCat("grpc_server_handled_total{grpc_code=\"", code, "\",grpc_method=\"", method,
                        "\",grpc_service=\"tdreduce.v1.ReductionService\","
                        "grpc_type=\"unary\"} ",
                        count);
  }

  std::atomic<bool> holding = true;
  std::atomic<bool> released = false;
  std::atomic<int> held = 0;
};

TEST_F(LifeCycleTest, AGpuOutOfMemoryFallsBackUnlessItWasAskedFor) {
  metrics_listen = "127.0.0.1:0";
  Start(Device::kAuto);
  EXPECT_EQ(ReduceText(kSumOfThree).value().metrics().device(), v1::DEVICE_CUDA);
  gpu.before_run = [](const Cancellation&) { return absl::ResourceExhaustedError("GPU is full"); };
  const auto reply = ReduceText(kSumOfThree);
  ExpectSix(reply);
  EXPECT_EQ(reply->metrics().device(), v1::DEVICE_CPU);
  EXPECT_EQ(reply->metrics().fallback_reason(), v1::FALLBACK_REASON_OUT_OF_MEMORY);
  EXPECT_THAT(reply->metrics().fallback_detail(), HasSubstr("GPU is full"));
  EXPECT_THAT(ReduceText(std::string(kSumOfThree) + "options { device: DEVICE_CUDA }").status(),
              IsTooLarge("GPU is full"));
  ExpectMetric("tdreduce_fallbacks_total{reason=\"out_of_memory\"} 1");
  ExpectMetric("tdreduce_reductions_total{device=\"cuda\",op=\"sum\"} 1");
  ExpectMetric("tdreduce_reductions_total{device=\"cpu\",op=\"sum\"} 1");
  ExpectMetric("tdreduce_gpu_healthy 1");
}

TEST_F(LifeCycleTest, TheWorkspaceOfAFallbackIsCharged) {
  Start(Device::kAuto);
  gpu.before_run = [](const Cancellation&) { return absl::ResourceExhaustedError("GPU is full"); };
  cpu.extra_workspace_bytes = 64 * kMiB;
  EXPECT_THAT(ReduceText(kSumOfThree).status(), IsTooLarge("bytes of memory; the limit is"));
}

TEST_F(LifeCycleTest, AChunkThatFallsBackCountsOnce) {
  Start(Device::kAuto);
  std::atomic<int> runs = 0;
  gpu.before_run = [&](const Cancellation&) {
    return ++runs == 2 ? absl::ResourceExhaustedError("GPU is full") : absl::OkStatus();
  };
  std::atomic<int> sent = 0;
  const v1::ReduceStreamResponse reply = StreamOnes(3, sent);
  ASSERT_EQ(reply.results_size(), 1);
  EXPECT_THAT(reply.results(0).value().tensor().int_values(), testing::ElementsAre(3 * kMiB));
  EXPECT_EQ(reply.metrics().device(), v1::DEVICE_CUDA);
  EXPECT_EQ(reply.metrics().fallback_reason(), v1::FALLBACK_REASON_OUT_OF_MEMORY);
}

TEST_F(LifeCycleTest, AStreamOfSmallChunksMovesToTheGpuOnceItIsLong) {
  cuda_min_bytes = 3 * kMiB;
  Start(Device::kAuto);
  std::atomic<int> sent = 0;
  EXPECT_EQ(StreamOnes(2, sent).metrics().device(), v1::DEVICE_CPU);
  sent = 0;
  EXPECT_EQ(StreamOnes(4, sent).metrics().device(), v1::DEVICE_CUDA);
}

TEST_F(LifeCycleTest, AStreamIsReceivedOneChunkAheadOfTheWork) {
  Start();
  HoldRuns();
  std::atomic<int> sent = 0;
  auto reply = std::async(std::launch::async, [&] { return StreamOnes(20, sent); });
  EXPECT_TRUE(Eventually([&] { return sent >= 2; }));
  std::this_thread::sleep_for(200ms);
  EXPECT_LE(sent, 3);  // What is left of HTTP/2's window may let one more go.
  released = true;
  EXPECT_EQ(reply.get().metrics().input_bytes(), 20 * kMiB);
}

TEST_F(LifeCycleTest, AScatterCountsUnderItsMethodAndOp) {
  metrics_listen = "127.0.0.1:0";
  Start();
  const auto request = FromText<v1::ScatterReduceRequest>(R"(
      input { tensor { dtype: DTYPE_INT8 int_values: 2 } } op: OP_PROD
      src { tensor { dtype: DTYPE_INT8 int_values: 3 } } index { dtype: DTYPE_INT8 int_values: 0 })");
  EXPECT_EQ(Invoke<v1::ScatterReduceResponse>("/tdreduce.v1.ReductionService/ScatterReduce",
                                              request.SerializeAsString())
                .status(),
            absl::OkStatus());
  ExpectMetric("tdreduce_reductions_total{device=\"cpu\",op=\"prod\"} 1");
  ExpectMetric(Handled("OK", 1, "ScatterReduce"));
}

TEST_F(LifeCycleTest, UnderAutoAStickyFaultLeavesTheCpuServing) {
  metrics_listen = "127.0.0.1:0";
  Start(Device::kAuto);
  gpu.before_run = [this](const Cancellation&) {
    gpu.broken = true;
    return absl::InternalError("illegal address");
  };
  for (const auto reason :
       {v1::FALLBACK_REASON_DEVICE_FAULT, v1::FALLBACK_REASON_DEVICE_UNHEALTHY}) {
    const auto reply = ReduceText(kSumOfThree);
    ExpectSix(reply);
    EXPECT_EQ(reply->metrics().fallback_reason(), reason);
  }
  EXPECT_THAT(Capabilities().devices(1).problem(), HasSubstr("a sticky fault"));
  ExpectMetric("tdreduce_gpu_healthy 0");
  ExpectMetric("tdreduce_gpu_present 1");
  std::this_thread::sleep_for(300ms);  // The server looks at the GPU ten times a second.
  EXPECT_EQ(CheckHealth(), Health::SERVING);
}

TEST_F(LifeCycleTest, UnderCudaAStickyFaultFailsHealth) {
  Start(Device::kCuda);
  EXPECT_EQ(CheckHealth("tdreduce.v1.ReductionService"), Health::SERVING);
  gpu.broken = true;
  EXPECT_TRUE(absl::IsUnavailable(ReduceText(kSumOfThree).status()));
  EXPECT_TRUE(Eventually([&] { return CheckHealth() == Health::NOT_SERVING; }));
  EXPECT_EQ(CheckHealth("tdreduce.v1.ReductionService"), Health::NOT_SERVING);
}

TEST_F(LifeCycleTest, CancellingStopsTheWorkAndFreesItsMemory) {
  metrics_listen = "127.0.0.1:0";
  Start();
  HoldRuns();
  grpc::ClientContext context;
  auto call = std::async([&] { return ReduceText(kSumOfThree, std::move(context)); });
  ASSERT_TRUE(Eventually([&] { return held == 1; }));
  context.TryCancel();
  EXPECT_TRUE(absl::IsCancelled(call.get().status()));
  EXPECT_TRUE(Eventually([&] { return held == 0; }));
  ExpectMetric(Handled("Canceled", 1));
  ExpectMetric("tdreduce_memory_bytes{use=\"work\"} 0");
  ExpectMetric("tdreduce_memory_bytes{use=\"uploads\"} 0");
}

TEST_F(LifeCycleTest, ADeadlineStopsTheWork) {
  metrics_listen = "127.0.0.1:0";
  Start();
  ExpectSix(ReduceText(kSumOfThree));  // Connects, so that the deadline is all the call's.
  HoldRuns();
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + 500ms);
  EXPECT_TRUE(absl::IsDeadlineExceeded(ReduceText(kSumOfThree, std::move(context)).status()));
  ExpectMetric(Handled("DeadlineExceeded", 1));
  EXPECT_EQ(held, 0);
}

TEST_F(LifeCycleTest, SmallCallsAndHealthPassWhileLongOnesHoldTheirThreads) {
  metrics_listen = "127.0.0.1:0";
  Start(Device::kCpu, 1024 * kMiB);
  HoldRuns();
  // Norms of different orders share no work.
  std::string norms = absl::StrCat("input { tensor { dtype: DTYPE_UINT8 shape: 200000 data: '",
                                   std::string(200'000, 'x'), "' } }");
  for (int i = 0; i < 60; ++i) {
    absl::StrAppend(&norms, "reductions {op: OP_NORM p: ", i + 3, " name: '", i, "'}");
  }
  const std::string large_result = R"(input { tensor { dtype: DTYPE_FLOAT16 shape: [0, 9000000] } }
                                      reductions { op: OP_SUM axes { dims { values: 0 } } }
                                      options { encoding: ENCODING_BYTES })";
  for (const std::string& costly : {norms, large_result}) {
    holding = true;
    released = false;
    const auto call = [&] {
      grpc::ClientContext context;
      context.AddMetadata("tdreduce-message-bytes", "300000");
      return ReduceText(costly, std::move(context)).status();
    };
    std::array<std::future<absl::Status>, 5> calls;
    for (auto& each : calls) each = std::async(call);
    ASSERT_TRUE(Eventually([&] { return held == 2; }));
    ExpectMetric("tdreduce_queued_calls 3");
    holding = false;
    ExpectSix(ReduceText(kSumOfThree));
    EXPECT_EQ(CheckHealth(), Health::SERVING);
    EXPECT_EQ(held, 2);
    released = true;
    for (auto& each : calls) EXPECT_EQ(each.get(), absl::OkStatus());
  }
}

TEST_F(LifeCycleTest, CallsThatWaitForMemoryHoldNoThread) {
  metrics_listen = "127.0.0.1:0";
  Start();
  HoldRuns();
  cpu.extra_workspace_bytes = 24 * kMiB;  // There is room for one at a time.
  std::array<std::future<absl::StatusOr<v1::ReduceResponse>>, 3> calls;
  for (auto& call : calls) call = std::async([&] { return ReduceText(kSumOfThree); });
  ASSERT_TRUE(Eventually([&] { return held == 1; }));
  ExpectMetric("tdreduce_queued_calls 2");
  EXPECT_EQ(Capabilities().devices_size(), 1);
  EXPECT_EQ(held, 1);
  released = true;
  for (auto& call : calls) ExpectSix(call.get());
}

TEST_F(LifeCycleTest, DrainingServesOnAndStoppingFinishesCallsInFlight) {
  Start();
  server->Drain();
  EXPECT_EQ(CheckHealth(), Health::NOT_SERVING);
  ExpectSix(ReduceText(kSumOfThree));

  HoldRuns();
  auto call = std::async([&] { return ReduceText(kSumOfThree); });
  ASSERT_TRUE(Eventually([&] { return held == 1; }));
  auto stopped = std::async([&] { server->Stop(1h); });
  EXPECT_EQ(stopped.wait_for(800ms), std::future_status::timeout);
  released = true;
  ExpectSix(call.get());
  stopped.get();
  EXPECT_TRUE(absl::IsUnavailable(ReduceText(kSumOfThree).status()));
}

TEST_F(LifeCycleTest, StoppingCancelsWhatOutlastsTheTimeout) {
  Start();
  HoldRuns();
  auto call = std::async([&] { return ReduceText(kSumOfThree); });
  ASSERT_TRUE(Eventually([&] { return held == 1; }));
  server->Stop(50ms);
  EXPECT_EQ(held, 0);
  EXPECT_TRUE(absl::IsUnavailable(call.get().status()));
}

}  // namespace
}  // namespace tdreduce::server
