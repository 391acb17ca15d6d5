#include "engine/cpu/runtime/available_cpus.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

#include "engine/support/arithmetic.h"
#include "engine/support/cgroup.h"

namespace tdreduce {
namespace {

namespace fs = std::filesystem;

// An unlimited group has "max" (v2) or -1 (v1) for its quota.
std::optional<int> QuotaIn(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(CeilDiv(quota, period));
}

}  // namespace

std::optional<int> CgroupCpuQuota(const fs::path& root) {
  std::optional<int> tightest;
  for (const fs::path& group : CgroupDirectories("cpu", root)) {
    if (const auto quota = QuotaIn(group)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

int AvailableCpus() {
  cpu_set_t mask;
  const int allowed = sched_getaffinity(0, sizeof(mask), &mask) == 0
                          ? CPU_COUNT(&mask)
                          : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(allowed, CgroupCpuQuota().value_or(allowed)));
}

}  // namespace tdreduce
