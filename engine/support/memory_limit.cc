#include "engine/support/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "engine/support/cgroup.h"

namespace tdreduce {
namespace {

int64_t CgroupMemoryLimit(const std::filesystem::path& root) {
  int64_t tightest = std::numeric_limits<int64_t>::max();
  for (const std::filesystem::path& group : CgroupDirectories("memory", root)) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t limit = 0; std::ifstream(group / file) >> limit)
        tightest = std::min(tightest, limit);
    }
  }
  return tightest;
}

int64_t PhysicalMemoryBytes() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

}  // namespace

int64_t UsableMemoryBytes() { return std::min(CgroupMemoryLimit("/"), PhysicalMemoryBytes()); }

int64_t DefaultMemoryBytes(const std::filesystem::path& root) {
  return std::min(CgroupMemoryLimit(root) / 4 * 3, PhysicalMemoryBytes() / 2) >> 20 << 20;
}

}  // namespace tdreduce
