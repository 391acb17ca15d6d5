#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

// Ends the run with a report, which makes libFuzzer save the input.
#define TDREDUCE_REQUIRE(condition) \
  ((condition) ? void() : ::tdreduce::fuzz::Fail(__FILE__, __LINE__, #condition))

namespace tdreduce::fuzz {

// Each *_fuzzer.cc defines these two.
std::vector<std::string> Seeds();
void TryInput(std::string_view bytes);

[[noreturn]] void Fail(const char* file, int line, std::string_view what);

void RequireOk(const absl::Status& status);

// Bad input must be blamed on the input, in one printable line that fits a gRPC trailer.
void RequireClearRefusal(const absl::Status& status);

}  // namespace tdreduce::fuzz
