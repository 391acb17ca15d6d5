#include "server/telemetry/log.h"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <memory>
#include <mutex>

// gRPC logs through Abseil since 1.65. Its oldest releases have no version header.
#if __has_include(<grpcpp/version_info.h>)
#include <grpcpp/version_info.h>
#endif
#if defined(GRPC_CPP_VERSION_MINOR) && (GRPC_CPP_VERSION_MAJOR > 1 || GRPC_CPP_VERSION_MINOR >= 65)
#define TDREDUCE_GRPC_USES_ABSL_LOG
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#else
#include <grpc/support/log.h>
#endif

namespace tdreduce::server {
namespace {

spdlog::level::level_enum ToSpdlog(Level level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

// Never destroyed, because gRPC's threads may log during exit.
spdlog::logger& Logger() {
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
    return made;
  }();
  return *logger;
}

std::atomic<Level> grpc_level = Level::kDebug;

void LogFromGrpc(std::string_view text, bool is_problem) {
  Log(is_problem ? grpc_level.load() : Level::kDebug, text, {{"source", "grpc"}});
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
  gpr_set_log_function([](gpr_log_func_args* entry) {
    LogFromGrpc(entry->message, entry->severity == GPR_LOG_SEVERITY_ERROR);
  });
#endif
}

}  // namespace

void SetLogLevel(Level level) { Logger().set_level(ToSpdlog(level)); }

bool IsLogged(Level level) { return Logger().should_log(ToSpdlog(level)); }

void Log(Level level, std::string_view message, const std::vector<LogField>& fields) {
  if (!IsLogged(level)) return;
  rapidjson::StringBuffer buffer;
  rapidjson::Writer json(buffer);
  json.StartObject();
  json.Key("message");
  json.String(message.empty() ? "" : message.data(), message.size());
  for (const LogField& field : fields) {
    json.Key(field.name);
    if (field.is_number) {
      json.RawValue(field.value.data(), field.value.size(), rapidjson::kNumberType);
    } else {
      json.String(field.value.data(), field.value.size());
    }
  }
  json.EndObject();
  // The pattern has already opened the object.
  Logger().log(ToSpdlog(level),
               spdlog::string_view_t(buffer.GetString() + 1, buffer.GetSize() - 1));
}

void CaptureGrpcLog(Level level) {
  grpc_level = level;
  static std::once_flag once;
  std::call_once(once, RedirectGrpcLog);
}

}  // namespace tdreduce::server
