#include "server/grpc/server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <future>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "engine/support/status.h"
#include "grpc/health/v1/health.pb.h"
#include "server/grpc/grpc_log.h"
#include "server/grpc/grpc_version.h"
#include "server/grpc/listen.h"
#include "server/grpc/runtime.h"
#include "server/grpc/service.h"
#include "server/handlers/methods.h"
#include "server/telemetry/log.h"
#include "server/volume/data_root.h"

namespace tdreduce::server {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 100ms;
// For the last replies to leave their sockets before the connections that remain are closed.
constexpr auto kLinger = 250ms;
// Reflection is synchronous, and takes a thread for each open stream.
constexpr int kMaxReflectionThreads = 32;

// Settings for every port. `quota_bytes` is a backstop for what the budget cannot see, such as a
// huge message to the health service: past it gRPC resets calls.
void Harden(grpc::ServerBuilder& builder, int64_t max_message_bytes, int64_t quota_bytes) {
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(max_message_bytes));
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(quota_bytes).SetMaxThreads(kMaxReflectionThreads));
  // Compression is refused, since gRPC 1.51 inflates a message before it checks its size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
}

// Shutdown would wait for health watches and reflection streams, which never end by themselves. So
// once `busy` turns false, whatever is still open is closed.
void ShutDown(grpc::Server& server, std::chrono::milliseconds timeout,
              const std::function<bool()>& busy) {
  const auto deadline = std::chrono::system_clock::now() + timeout;
  const std::future<void> done = std::async(std::launch::async, [&] { server.Shutdown(deadline); });
  for (bool was_busy = true; done.wait_for(kLinger) != std::future_status::ready;) {
    const bool is_busy = busy();
    if (!was_busy && !is_busy) grpc_server_cancel_all_calls(server.c_server());
    was_busy = is_busy;
  }
}

std::vector<Metrics::MethodLabels> LabelsOf(const std::vector<Method>& methods) {
  std::vector<Metrics::MethodLabels> labels;
  labels.reserve(methods.size());
  for (const Method& method : methods) {
    const char* const stream =
        method.kind == MethodKind::kBidiStream ? "bidi_stream" : "client_stream";
    labels.push_back({method.name, method.kind == MethodKind::kUnary ? "unary" : stream});
  }
  return labels;
}

class GrpcServer final : public Server {
 public:
  GrpcServer(Engine& engine, const ServerOptions& options)
      : engine_(engine),
        options_(options),
        token_(options.security.token_file),
        budget_({.main_bytes = options.memory.main_bytes,
                 .reserve_bytes = options.memory.reserve_bytes,
                 .max_message_bytes = options.memory.max_message_bytes,
                 .max_waiting = options.memory.max_waiting}) {}

  ~GrpcServer() override { Stop(0ms); }

  absl::Status Start() {
    TDREDUCE_RETURN_IF_ERROR(token_.Load());
    if (!options_.data_root.empty()) {
      const auto root = OpenDataRoot(options_.data_root);
      if (!root.ok()) return Within("--data_root " + options_.data_root, root.status());
      volume_ = std::make_unique<Volume>(*root, *options_.compute_threads);
    }
    TDREDUCE_ASSIGN_OR_RETURN(auto credentials, MakeCredentials(options_.security));
    if (!options_.metrics_listen.empty()) {
      TDREDUCE_ASSIGN_OR_RETURN(metrics_endpoint_,
                                ListenForScrapes("metrics_listen", options_.metrics_listen,
                                                 [this] { return metrics_.Page(); }));
      ports_.metrics = metrics_endpoint_->port();
    }
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // Reflection finds the health service's descriptor only if something links it in.
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    TDREDUCE_RETURN_IF_ERROR(StartService(std::move(credentials)));
    if (!options_.health_listen.empty()) TDREDUCE_RETURN_IF_ERROR(StartHealth());
    SetServing(true);
    WatchGpu();
    housekeeper_ = std::jthread([this](const std::stop_token& stop) { KeepHouse(stop); });
    return absl::OkStatus();
  }

  Ports ports() const override { return ports_; }

  void Drain() override {
    for (grpc::Server* server : {main_.get(), health_.get()}) {
      if (server != nullptr) server->GetHealthCheckService()->Shutdown();
    }
  }

  void Stop(std::chrono::milliseconds timeout) override {
    Drain();
    const auto busy = [this] { return !open_calls_.empty(); };
    if (main_ != nullptr) ShutDown(*main_, timeout, busy);
    housekeeper_ = {};
    if (health_ != nullptr) ShutDown(*health_, 0ms, [] { return false; });
    main_.reset();
    health_.reset();
    // gRPC lets go of a reply's slices, and so of its memory, as it tears the connection down.
    while (budget_.load().bytes > 0) std::this_thread::sleep_for(1ms);
  }

 private:
  absl::Status StartService(std::shared_ptr<grpc::ServerCredentials> credentials) {
    const MemoryPlan& memory = options_.memory;
    grpc::ServerBuilder builder;
    // Where gRPC would buffer an oversized message anyway, its limit is lifted. The call then
    // refuses the message itself, and the refusal shows in the metrics.
    Harden(builder, kGrpcBuffersOversizedMessages ? INT_MAX : memory.max_message_bytes,
           memory.total_bytes / 4 * 3);
    // With probing, windows grow until each call that waits its turn has buffered some 32 MiB.
    // A wide fixed window is no alternative: gRPC 1.51 still grants a connection 1 MiB per upload.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, options_.adaptive_window ? 1 : 0);
    // Frames of the default 16 KiB make a 64 MiB upload 3 ms slower. Windows still bound them.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 256 << 10);
    if (options_.max_connection_age > 0ms) {
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                                 static_cast<int>(options_.max_connection_age.count()));
    }
    // Clients ping to notice a frozen server. By default they would be thrown off for it.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
    builder.RegisterService(service_.get());
    TDREDUCE_ASSIGN_OR_RETURN(main_, ListenForGrpc(builder, "listen", options_.listen,
                                                   std::move(credentials), ports_.service));
    return absl::OkStatus();
  }

  absl::Status StartHealth() {
    grpc::ServerBuilder builder;
    Harden(builder, /*max_message_bytes=*/4096, /*quota_bytes=*/16 * kMiB);
    TDREDUCE_ASSIGN_OR_RETURN(health_,
                              ListenForGrpc(builder, "health_listen", options_.health_listen,
                                            grpc::InsecureServerCredentials(), ports_.health));
    return absl::OkStatus();
  }

  // Has no effect after Drain.
  void SetServing(bool serving) {
    for (grpc::Server* server : {main_.get(), health_.get()}) {
      if (server == nullptr) continue;
      server->GetHealthCheckService()->SetServingStatus(kServiceName, serving);
      server->GetHealthCheckService()->SetServingStatus(serving);
    }
  }

  std::optional<DeviceInfo> Gpu() const {
    std::vector<DeviceInfo> devices = engine_.Describe();
    if (devices.back().device != Device::kCuda) return std::nullopt;
    return std::move(devices.back());
  }

  // A GPU that has failed stays failed until the process restarts.
  void WatchGpu() {
    if (gpu_failed_) return;
    const std::optional<DeviceInfo> gpu = Gpu();
    if (!gpu || gpu->health.ok()) return;
    gpu_failed_ = true;
    Log(Level::kError,
        options_.needs_gpu ? "the GPU is out of use; reporting NOT_SERVING"
                           : "the GPU is out of use; serving from the CPU",
        {{"gpu", gpu->name}, {"error", std::string(gpu->health.message())}});
    if (options_.needs_gpu) SetServing(false);
  }

  void KeepHouse(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any sleeper;
    std::unique_lock lock(mutex);
    auto token_loaded = std::chrono::steady_clock::now();
    while (!sleeper.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) {
      scheduler_.Tick();
      open_calls_.Tick();
      resident_.Tick();
      WatchGpu();
      const auto now = std::chrono::steady_clock::now();
      if (now - token_loaded < options_.security.reload_interval) continue;
      token_loaded = now;
      if (const absl::Status status = token_.Load(); !status.ok()) {
        Log(Level::kWarning, "keeping the previous token",
            {{"error", std::string(status.message())}});
      }
    }
  }

  Gauges ReadGauges() const {
    const MemoryBudget::Load load = budget_.load();
    const std::optional<DeviceInfo> gpu = Gpu();
    return {.queued_calls = load.waiting_calls + scheduler_.waiting(),
            .admitted_calls = load.admitted_calls,
            .upload_bytes = load.bytes - load.admitted_bytes,
            .work_bytes = load.admitted_bytes,
            .idle_pool_bytes = engine_.pool().idle_bytes(),
            .staging_bytes = options_.memory.staging_bytes,
            .memory_limit_bytes = options_.memory.total_bytes,
            .gpu_present = gpu.has_value(),
            .gpu_healthy = gpu && gpu->health.ok()};
  }

  // Threads for each lane: two at least, so that one call can be decoded while another computes.
  int Workers() const { return std::max(2, engine_.Describe().front().threads); }

  Engine& engine_;
  const ServerOptions options_;
  TokenCheck token_;
  MemoryBudget budget_;
  cpu::Workers copiers_{engine_.Describe().front().threads};
  OpenCalls open_calls_;
  Metrics metrics_{kServiceName, LabelsOf(Methods()), [this] { return ReadGauges(); }};
  const QuotaResetWatch resets_{[this] { metrics_.CallReset(Reset::kMemoryQuota); }};
  std::unique_ptr<Volume> volume_;
  Scheduler scheduler_{Workers()};
  ResidentMemory resident_{options_.memory.total_bytes, budget_, engine_.pool(), scheduler_};
  const Runtime runtime_{.engine = engine_,
                         .limits = {.max_message_bytes = options_.memory.max_message_bytes,
                                    .max_memory_bytes = options_.memory.max_call_bytes(),
                                    .max_temporary_bytes = options_.max_temporary_bytes},
                         .token = token_,
                         .admission = {.budget = budget_,
                                       .pool = engine_.pool(),
                                       .resident = resident_,
                                       .max_call_bytes = options_.memory.max_call_bytes(),
                                       .queue_timeout = options_.queue_timeout,
                                       .max_work = options_.max_work},
                         .scheduler = scheduler_,
                         .copiers = copiers_,
                         .open_calls = open_calls_,
                         .transfer_timeout = options_.transfer_timeout,
                         .metrics = metrics_,
                         .volume = volume_};
  const std::unique_ptr<grpc::Service> service_ = MakeService(runtime_, Methods());
  std::unique_ptr<MetricsEndpoint> metrics_endpoint_;
  std::unique_ptr<grpc::Server> main_;
  std::unique_ptr<grpc::Server> health_;
  Ports ports_;
  bool gpu_failed_ = false;
  std::jthread housekeeper_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Engine& engine,
                                                      const ServerOptions& options) {
  auto server = std::make_unique<GrpcServer>(engine, options);
  TDREDUCE_RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace tdreduce::server
