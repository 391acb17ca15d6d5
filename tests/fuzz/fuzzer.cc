#include "tests/fuzz/fuzzer.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace tdreduce::fuzz {

void Fail(const char* file, int line, std::string_view what) {
  std::fprintf(stderr, "%s:%d: failed: %s\n", file, line, std::string(what).c_str());
  std::abort();
}

void RequireOk(const absl::Status& status) {
  if (!status.ok()) Fail(__FILE__, __LINE__, status.ToString());
}

void RequireClearRefusal(const absl::Status& status) {
  constexpr size_t kMaxMessageBytes = 8 << 10;
  const bool blames_input = absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status);
  const auto message = status.message();
  if (!blames_input || message.empty() || message.size() > kMaxMessageBytes ||
      std::ranges::any_of(message, absl::ascii_iscntrl)) {
    Fail(__FILE__, __LINE__, "an unclear refusal: " + status.ToString());
  }
}

}  // namespace tdreduce::fuzz

// Writes the seeds into the folder $TDREDUCE_FUZZ_SEEDS, before libFuzzer reads its corpus.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* const folder = std::getenv("TDREDUCE_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  int count = 0;
  for (const std::string& seed : tdreduce::fuzz::Seeds()) {
    std::ofstream file(absl::StrCat(folder, "/seed-", count++), std::ios::binary);
    TDREDUCE_REQUIRE(file << seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tdreduce::fuzz::TryInput({reinterpret_cast<const char*>(data), size});
  return 0;
}
