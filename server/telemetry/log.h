#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

// The log: one JSON object per line, on stderr.
namespace tdreduce::server {

enum class Level : uint8_t { kDebug, kInfo, kWarning, kError };

struct LogField {
  LogField(const char* name, std::string text) : name(name), value(std::move(text)) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> LogField(const char* name, Number number)
      : name(name), value(absl::StrCat(number)), is_number(true) {}

  const char* name;
  std::string value;
  bool is_number = false;
};

// The default is kInfo.
void SetLogLevel(Level level);
bool IsLogged(Level level);

void Log(Level level, std::string_view message, const std::vector<LogField>& fields = {});

}  // namespace tdreduce::server
