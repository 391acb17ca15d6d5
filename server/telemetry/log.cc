#include "server/telemetry/log.h"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>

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

}  // namespace tdreduce::server
