#include "server/grpc/grpc_log.h"

#include <grpc/grpc.h>

#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "server/grpc/grpc_version.h"

#ifdef TDREDUCE_GRPC_USES_ABSL_LOG
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#else
#include <grpc/support/log.h>
#endif

namespace tdreduce::server {
namespace {

std::atomic<Level> problem_level = Level::kDebug;

struct Watches {
  std::mutex mutex;
  std::set<const std::function<void()>*> callbacks;
};

// Never destroyed, because gRPC's threads may log during exit.
Watches& AllWatches() {
  static auto* const watches = new Watches;
  return *watches;
}

void LogFromGrpc(std::string_view text, bool is_problem) {
  if (is_problem) return Log(problem_level, text, {{"source", "grpc"}});
  if (text.find("abandon stream") == std::string_view::npos) {
    return Log(Level::kDebug, text, {{"source", "grpc"}});
  }
  Log(Level::kWarning, "gRPC's buffers are full, and it has reset a call",
      {{"source", "grpc"}, {"detail", std::string(text)}});
  const std::lock_guard lock(AllWatches().mutex);
  for (const auto* on_reset : AllWatches().callbacks) (*on_reset)();
}

void RedirectGrpcLog() {
#ifdef TDREDUCE_GRPC_USES_ABSL_LOG
  class Sink final : public absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      LogFromGrpc(entry.text_message(), entry.log_severity() >= absl::LogSeverity::kWarning);
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);
#else
  gpr_set_log_verbosity(GPR_LOG_SEVERITY_INFO);
  gpr_set_log_function([](gpr_log_func_args* entry) {
    LogFromGrpc(entry->message, entry->severity == GPR_LOG_SEVERITY_ERROR);
  });
#endif
  grpc_tracer_set_enabled("resource_quota", 1);
}

}  // namespace

void CaptureGrpcLog(Level level) {
  problem_level = level;
  static std::once_flag once;
  std::call_once(once, RedirectGrpcLog);
}

QuotaResetWatch::QuotaResetWatch(std::function<void()> on_reset) : on_reset_(std::move(on_reset)) {
  const std::lock_guard lock(AllWatches().mutex);
  AllWatches().callbacks.insert(&on_reset_);
}

QuotaResetWatch::~QuotaResetWatch() {
  const std::lock_guard lock(AllWatches().mutex);
  AllWatches().callbacks.erase(&on_reset_);
}

}  // namespace tdreduce::server
