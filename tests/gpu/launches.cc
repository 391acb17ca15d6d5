// Ends each test's output with "launched OFFSET COUNT" for each kernel that it launched. The offset
// is the kernel's address less that of NoteLaunch, which pack.py finds in the symbol table too.
#include <cstdint>
#include <iostream>
#include <map>
#include <mutex>

#include "gtest/gtest.h"
#include "tests/gpu/device.h"

namespace tdreduce::testing {
namespace {

std::mutex launches_mutex;
std::map<intptr_t, int64_t> launches;

class LaunchPrinter final : public ::testing::EmptyTestEventListener {
  void OnTestEnd(const ::testing::TestInfo& /*test*/) override {
    const std::lock_guard lock(launches_mutex);
    for (const auto& [offset, count] : launches) {
      std::cout << "launched " << offset << ' ' << count << '\n';
    }
    launches.clear();
  }
};

[[maybe_unused]] const bool kPrintsLaunches =
    (::testing::UnitTest::GetInstance()->listeners().Append(new LaunchPrinter), true);

}  // namespace

void NoteLaunch(const void* kernel) {
  const std::lock_guard lock(launches_mutex);
  ++launches[reinterpret_cast<intptr_t>(kernel) - reinterpret_cast<intptr_t>(&NoteLaunch)];
}

}  // namespace tdreduce::testing
