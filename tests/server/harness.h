#pragma once

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/rpc_method.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>

#include "engine/cpu/cpu_backend.h"
#include "engine/engine.h"
#include "engine/support/status.h"
#include "server/grpc/server.h"
#include "tests/server/messages.h"

namespace tdreduce::server {

// Lets a test decide what happens when a backend runs.
struct Script {
  std::function<absl::Status(const Cancellation&)> before_run;  // Set before the first call.
  std::atomic<bool> broken = false;
  std::atomic<int64_t> extra_workspace_bytes = 0;
};

// The CPU backend, posing as `device` and following a script.
class ScriptedBackend final : public Backend {
 public:
  ScriptedBackend(Device device, Script& script) : device_(device), script_(script) {}

  DeviceInfo Describe() const override {
    return {.device = device_,
            .name = "scripted",
            .health = script_.broken ? absl::InternalError("a sticky fault") : absl::OkStatus(),
            .threads = 2};
  }

  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) override {
    TDREDUCE_ASSIGN_OR_RETURN(std::unique_ptr<Executable> real, cpu_->Prepare(program));
    return std::make_unique<Scripted>(std::move(real), script_);
  }

 private:
  struct Scripted final : Executable {
    Scripted(std::unique_ptr<Executable> real, Script& script)
        : real(std::move(real)), script(script) {}
    Workspace workspace() const override {
      return {real->workspace().host_bytes + script.extra_workspace_bytes};
    }
    absl::StatusOr<Timings> Run(std::byte* host_workspace, std::byte* output_block,
                                const Cancellation& cancellation) override {
      if (script.before_run) TDREDUCE_RETURN_IF_ERROR(script.before_run(cancellation));
      return real->Run(host_workspace, output_block, cancellation);
    }
    std::unique_ptr<Executable> real;
    Script& script;
  };

  const Device device_;
  Script& script_;
  const std::unique_ptr<Backend> cpu_ = MakeCpuBackend(2);
};

// Polls for up to a minute, which only a failing test ever uses.
inline bool Eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 12000; ++i) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

// A server on loopback with 64 MiB of memory, and a client that knows nothing of the codec.
class ServerTest : public testing::Test {
 protected:
  // With a `device` other than kCpu the engine has a scripted GPU.
  void Start(Device device = Device::kCpu, int64_t memory_bytes = 64 * kMiB) {
    engine = std::make_unique<Engine>(
        EngineOptions{.device = device, .cuda_min_bytes = cuda_min_bytes},
        std::make_unique<ScriptedBackend>(Device::kCpu, cpu),
        device != Device::kCpu ? std::make_unique<ScriptedBackend>(Device::kCuda, gpu) : nullptr);
    server = Server::Start(*engine, {.listen = "127.0.0.1:0",
                                     .metrics_listen = metrics_listen,
                                     .memory = PlanMemory(memory_bytes).value(),
                                     .needs_gpu = device == Device::kCuda})
                 .value();
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    channel = grpc::CreateCustomChannel(absl::StrCat("127.0.0.1:", server->ports().service),
                                        grpc::InsecureChannelCredentials(), arguments);
  }

  template <class Response>
  absl::StatusOr<Response> Invoke(const char* path, const std::string& request,
                                  grpc::ClientContext&& context = {}) {
    const grpc::Slice slice(request);
    grpc::ByteBuffer reply;
    const grpc::Status status = grpc::internal::BlockingUnaryCall(
        channel.get(), {path, grpc::internal::RpcMethod::NORMAL_RPC}, &context,
        grpc::ByteBuffer(&slice, 1), &reply);
    if (!status.ok()) {
      return absl::Status(static_cast<absl::StatusCode>(status.error_code()),
                          status.error_message());
    }
    grpc::Slice joined;
    EXPECT_TRUE(reply.DumpToSingleSlice(&joined).ok());
    Response response;
    EXPECT_TRUE(response.ParseFromArray(joined.begin(), static_cast<int>(joined.size())));
    return response;
  }

  absl::StatusOr<v1::ReduceResponse> Reduce(const std::string& bytes,
                                            grpc::ClientContext&& context = {}) {
    return Invoke<v1::ReduceResponse>("/tdreduce.v1.ReductionService/Reduce", bytes,
                                      std::move(context));
  }
  absl::StatusOr<v1::ReduceResponse> ReduceText(const std::string& text,
                                                grpc::ClientContext&& context = {}) {
    return Reduce(FromText(text).SerializeAsString(), std::move(context));
  }
  v1::GetCapabilitiesResponse Capabilities() {
    return Invoke<v1::GetCapabilitiesResponse>("/tdreduce.v1.ReductionService/GetCapabilities", "")
        .value();
  }

  // A request whose answer is 6, and that answer.
  static constexpr const char* kSumOfThree = R"(
      input { tensor { dtype: DTYPE_INT32 shape: 3 int_values: [1, 2, 3] } }
      reductions { op: OP_SUM })";
  static void ExpectSix(const absl::StatusOr<v1::ReduceResponse>& reply) {
    ASSERT_TRUE(reply.ok()) << reply.status();
    EXPECT_THAT(reply->results(0).value().tensor().int_values(), testing::ElementsAre(6));
  }

  std::string metrics_listen;  // A test that reads the metrics sets this before Start.
  int64_t cuda_min_bytes = 0;
  Script cpu;
  Script gpu;
  std::unique_ptr<Engine> engine;
  std::unique_ptr<Server> server;
  std::shared_ptr<grpc::Channel> channel;
};

}  // namespace tdreduce::server
