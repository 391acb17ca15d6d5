#pragma once

#include <charconv>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"

namespace tdreduce::cli {

// A number of the command line, which is always decimal. Nothing if `Number` is out of its range,
// or is an integer type and the text is not an integer.
template <class Number>
std::optional<Number> ParseNumber(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  Number number{};
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

}  // namespace tdreduce::cli
