#include <grpc/grpc.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/match.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/cpu/runtime/available_cpus.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/engine.h"
#include "engine/support/memory_limit.h"
#include "engine/support/status.h"
#include "proto/address.h"
#include "server/grpc/grpc_log.h"
#include "server/grpc/server.h"
#include "server/telemetry/log.h"

ABSL_FLAG(std::string, listen, "127.0.0.1:50051",
          "HOST:PORT or unix:PATH for gRPC. Port 0 picks a free one.");
ABSL_FLAG(std::string, metrics_listen, "127.0.0.1:9090",
          "HOST:PORT for Prometheus's /metrics. Empty turns it off.");
ABSL_FLAG(std::string, health_listen, "",
          "HOST:PORT or unix:PATH for a second, plaintext health service, for probes that cannot "
          "use TLS.");
ABSL_FLAG(std::string, device, "auto",
          "auto: the GPU for calls that it would speed up, falling back to the CPU. cpu: never the "
          "GPU. cuda: always the GPU, with no fallback.");
ABSL_FLAG(int64_t, cuda_min_bytes, -1,
          "Under --device=auto, smaller inputs stay on the CPU and all others go to the GPU. -1 "
          "chooses by the estimated time on each.");
ABSL_FLAG(std::string, data_root, "",
          "A folder whose files any caller may name as inputs. Empty turns that off.");
ABSL_FLAG(int32_t, max_temporary_mb, 1024,
          "MiB that one call may copy to $TMPDIR, to read a file under --data_root against its "
          "order.");
ABSL_FLAG(int32_t, threads, 0, "Compute threads. 0 follows the CPU quota and affinity mask.");
ABSL_FLAG(int32_t, max_memory_mb, 0,
          "MiB for the messages, inputs, workspace and outputs of all calls. 0 takes three "
          "quarters of the cgroup's limit, or half the machine's memory if that is less.");
ABSL_FLAG(int32_t, max_message_mb, 0,
          "The largest request or reply in MiB, at most a quarter of --max_memory_mb. 0 picks one "
          "to suit the memory.");
ABSL_FLAG(int32_t, max_queued_calls, 0,
          "Calls that may wait for memory; more are refused. 0 picks a number to suit the memory.");
ABSL_FLAG(absl::Duration, queue_timeout, absl::Minutes(5),
          "The longest that a call may wait for memory.");
ABSL_FLAG(double, max_work, tdreduce::server::ServerOptions().max_work,
          "The most elements that one call may touch, each counted for every operation on it. A "
          "core does about 1e9 a second.");
ABSL_FLAG(bool, adaptive_window, false,
          "Speeds up uploads from distant clients, but lets each queued call buffer tens of MiB "
          "beyond --max_memory_mb.");
ABSL_FLAG(absl::Duration, transfer_timeout, absl::Minutes(2),
          "The longest that a request or a stream's next message may take to arrive, or a reply to "
          "leave.");
ABSL_FLAG(absl::Duration, max_connection_age, absl::Minutes(5),
          "After this, clients are asked to reconnect, and so find new replicas. 0 means never.");
ABSL_FLAG(absl::Duration, shutdown_delay, absl::Seconds(1),
          "After SIGTERM, how long to go on taking calls while reporting NOT_SERVING.");
ABSL_FLAG(absl::Duration, shutdown_timeout, absl::Seconds(20),
          "After --shutdown_delay, how long calls in flight have to finish.");
ABSL_FLAG(std::string, tls_cert, "", "PEM certificate chain. With --tls_key it turns TLS on.");
ABSL_FLAG(std::string, tls_key, "", "PEM private key for --tls_cert.");
ABSL_FLAG(std::string, tls_client_ca, "",
          "PEM certificates of the authorities that must have signed each client's certificate.");
ABSL_FLAG(std::string, token_file, "", "File with the bearer token that calls must carry.");
ABSL_FLAG(std::string, log_level, "info", "debug (which logs every call), info, warning or error.");

namespace tdreduce::server {
namespace {

using std::chrono::milliseconds;

struct Settings {
  Level log_level = Level::kInfo;
  EngineOptions engine;
  ServerOptions server;
  milliseconds shutdown_delay{};
  milliseconds shutdown_timeout{};
};

template <class T>
absl::StatusOr<T> Choice(const absl::Flag<std::string>& flag,
                         const std::vector<std::pair<const char*, T>>& choices) {
  const std::string given = absl::GetFlag(flag);
  std::string names;
  for (const auto& [name, value] : choices) {
    if (given == name) return value;
    absl::StrAppend(&names, names.empty() ? "" : ", ", name);
  }
  return Invalid("--", absl::GetFlagReflectionHandle(flag).Name(), " is \"", given,
                 "\"; expected one of ", names);
}

template <class T>
absl::StatusOr<T> InRange(const absl::Flag<T>& flag, T least, T most) {
  const T given = absl::GetFlag(flag);
  if (given >= least && given <= most) return given;
  return Invalid("--", absl::GetFlagReflectionHandle(flag).Name(), " is ",
                 absl::UnparseFlag<T>(given), "; expected ", absl::UnparseFlag<T>(least), " to ",
                 absl::UnparseFlag<T>(most));
}

absl::StatusOr<milliseconds> Interval(const absl::Flag<absl::Duration>& flag,
                                      absl::Duration least = absl::ZeroDuration()) {
  // gRPC takes milliseconds in an int.
  TDREDUCE_ASSIGN_OR_RETURN(const absl::Duration given, InRange(flag, least, absl::Hours(500)));
  return absl::ToChronoMilliseconds(given);
}

absl::StatusOr<Settings> ReadFlags() {
  Settings settings;
  TDREDUCE_ASSIGN_OR_RETURN(settings.log_level,
                            Choice<Level>(FLAGS_log_level, {{"debug", Level::kDebug},
                                                            {"info", Level::kInfo},
                                                            {"warning", Level::kWarning},
                                                            {"error", Level::kError}}));
  TDREDUCE_ASSIGN_OR_RETURN(const int threads, InRange(FLAGS_threads, 0, 1024));
  settings.server.compute_threads =
      std::make_shared<cpu::Workers>(threads > 0 ? threads : AvailableCpus());
  TDREDUCE_ASSIGN_OR_RETURN(settings.shutdown_delay, Interval(FLAGS_shutdown_delay));
  TDREDUCE_ASSIGN_OR_RETURN(settings.shutdown_timeout, Interval(FLAGS_shutdown_timeout));

  ServerOptions& server = settings.server;
  server.listen = absl::GetFlag(FLAGS_listen);
  server.health_listen = absl::GetFlag(FLAGS_health_listen);
  server.metrics_listen = absl::GetFlag(FLAGS_metrics_listen);
  server.adaptive_window = absl::GetFlag(FLAGS_adaptive_window);
  server.security = {.tls_cert = absl::GetFlag(FLAGS_tls_cert),
                     .tls_key = absl::GetFlag(FLAGS_tls_key),
                     .tls_client_ca = absl::GetFlag(FLAGS_tls_client_ca),
                     .token_file = absl::GetFlag(FLAGS_token_file)};
  server.data_root = absl::GetFlag(FLAGS_data_root);
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t temporary_mb,
                            InRange(FLAGS_max_temporary_mb, 0, INT32_MAX));
  server.max_temporary_bytes = temporary_mb * kMiB;
  TDREDUCE_ASSIGN_OR_RETURN(server.max_work, InRange(FLAGS_max_work, 1.0, 1e30));
  TDREDUCE_ASSIGN_OR_RETURN(server.queue_timeout,
                            Interval(FLAGS_queue_timeout, absl::Milliseconds(100)));
  TDREDUCE_ASSIGN_OR_RETURN(server.transfer_timeout,
                            Interval(FLAGS_transfer_timeout, absl::Milliseconds(100)));
  TDREDUCE_ASSIGN_OR_RETURN(server.max_connection_age, Interval(FLAGS_max_connection_age));
  const int64_t memory_bytes = absl::GetFlag(FLAGS_max_memory_mb) * kMiB;
  TDREDUCE_ASSIGN_OR_RETURN(server.memory,
                            PlanMemory(memory_bytes != 0 ? memory_bytes : DefaultMemoryBytes(),
                                       absl::GetFlag(FLAGS_max_message_mb) * kMiB,
                                       absl::GetFlag(FLAGS_max_queued_calls)));

  EngineOptions& engine = settings.engine;
  TDREDUCE_ASSIGN_OR_RETURN(engine.device, Choice<Device>(FLAGS_device, {{"auto", Device::kAuto},
                                                                         {"cpu", Device::kCpu},
                                                                         {"cuda", Device::kCuda}}));
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t cuda_min_bytes,
                            InRange<int64_t>(FLAGS_cuda_min_bytes, -1, INT64_MAX));
  if (cuda_min_bytes >= 0) engine.cuda_min_bytes = cuda_min_bytes;
  engine.max_idle_pool_bytes = server.memory.idle_pool_bytes;
  server.needs_gpu = engine.device == Device::kCuda;
  return settings;
}

// Sets `no_gpu` to the reason if the engine has none. Otherwise its staging joins the memory plan.
absl::StatusOr<std::unique_ptr<Engine>> MakeEngine(Settings& settings, std::string& no_gpu) {
  absl::StatusOr<std::unique_ptr<Backend>> gpu = absl::FailedPreconditionError("--device=cpu");
  const MemoryPlan with_gpu = settings.server.memory.WithGpu();
  if (settings.engine.device != Device::kCpu) {
    gpu = MakeCudaBackend({.staging_bytes = with_gpu.staging_bytes});
  }
  if (gpu.ok()) settings.server.memory = with_gpu;
  const absl::Status found = gpu.status();
  no_gpu = std::string(found.message());
  auto engine =
      std::make_unique<Engine>(settings.engine, MakeCpuBackend(settings.server.compute_threads),
                               found.ok() ? *std::move(gpu) : nullptr);
  const absl::Status usable = found.ok() ? engine->Describe().back().health : found;
  if (settings.server.needs_gpu && !usable.ok()) return Within("--device=cuda", usable);
  return engine;
}

void Announce(const Settings& settings, const Engine& engine, const std::string& no_gpu,
              const Ports& ports) {
  const ServerOptions& options = settings.server;
  const std::string address =
      IsUnixSocket(options.listen)
          ? options.listen
          : absl::StrCat(options.listen.substr(0, options.listen.rfind(':') + 1), ports.service);
  const std::vector<DeviceInfo> devices = engine.Describe();
  Log(Level::kInfo, "serving",
      {{"version", TDREDUCE_VERSION},
       {"address", address},
       {"health_port", ports.health},
       {"metrics_port", ports.metrics},
       {"cpu", devices.front().name},
       {"threads", devices.front().threads},
       no_gpu.empty() ? LogField{"gpu", devices.back().name} : LogField{"no_gpu", no_gpu},
       {"data_root", options.data_root},
       {"max_memory_mb", options.memory.total_bytes / kMiB},
       {"max_message_mb", options.memory.max_message_bytes / kMiB}});
  if (!options.security.token_file.empty() && options.security.tls_cert.empty() &&
      !IsUnixSocket(options.listen)) {
    Log(Level::kWarning, "without --tls_cert the bearer token crosses the network in the clear");
  }
  std::printf("listening on %s\n", address.c_str());
  std::fflush(stdout);
}

// Must precede the first thread, so that all inherit the mask.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // A reader of the log that goes away must not end the server.
  return signals;
}

// gRPC receives a message into many small blocks, on whichever thread is free. With an arena per
// thread, each would keep its own peak resident.
void TuneMalloc(const MemoryPlan& memory) {
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 4 * kMiB);
  mallopt(M_TRIM_THRESHOLD, static_cast<int>(std::min(memory.total_bytes / 4, 512 * kMiB)));
}

// Each call that reads files holds some descriptors, and the usual soft limit is only 1,024.
void AllowMoreDescriptors() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

absl::Status Serve() {
  const sigset_t stop_signals = BlockStopSignals();
  // Debian builds Abseil with this slow check on, and gRPC takes dozens of locks for each call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // No grpc_shutdown matches this: after a large reply, it would wait 10 s for an idle poller.
  grpc_init();
  TDREDUCE_ASSIGN_OR_RETURN(Settings settings, ReadFlags());
  TuneMalloc(settings.server.memory);
  if (!settings.server.data_root.empty()) AllowMoreDescriptors();
  SetLogLevel(settings.log_level);
  CaptureGrpcLog(Level::kDebug);  // Or gRPC would repeat our report of a failure to start.
  std::string no_gpu;
  TDREDUCE_ASSIGN_OR_RETURN(const auto engine, MakeEngine(settings, no_gpu));
  TDREDUCE_ASSIGN_OR_RETURN(const auto server, Server::Start(*engine, settings.server));
  CaptureGrpcLog(Level::kWarning);
  Announce(settings, *engine, no_gpu, server->ports());

  int signal = 0;
  sigwait(&stop_signals, &signal);
  Log(Level::kInfo, "draining");
  server->Drain();
  if (signal == SIGTERM) {  // Ctrl-C, or a second signal, skips the delay.
    const timespec delay = absl::ToTimespec(absl::FromChrono(settings.shutdown_delay));
    sigtimedwait(&stop_signals, nullptr, &delay);
  }
  server->Stop(settings.shutdown_timeout);
  Log(Level::kInfo, "stopped");
  return absl::OkStatus();
}

}  // namespace
}  // namespace tdreduce::server

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("reduces tensors and TensorDicts over gRPC");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::EndsWith(file, "main.cc");
  };
  usage.normalize_filename = [](absl::string_view file) {
    return std::string(file.substr(file.rfind('/') + 1));
  };
  usage.version_string = [] { return "tdreduce-server " TDREDUCE_VERSION "\n"; };
  absl::SetFlagsUsageConfig(usage);
  const std::vector<char*> rest = absl::ParseCommandLine(argc, argv);
  const absl::Status status =
      rest.size() > 1 ? tdreduce::Invalid("unexpected argument \"", rest[1], "\"; see --help")
                      : tdreduce::server::Serve();
  if (status.ok()) return 0;
  std::fprintf(stderr, "tdreduce-server: %s\n", std::string(status.message()).c_str());
  return 1;
}
