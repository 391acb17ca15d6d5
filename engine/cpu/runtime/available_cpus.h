#pragma once

#include <filesystem>
#include <optional>

namespace tdreduce {

// The CPUs that this process may keep busy: those in its affinity mask, or its cgroup's quota if
// that is less. More threads than that would be throttled in a container.
int AvailableCpus();

// The tightest CPU quota on this process's cgroup and those above it, rounded up, for cgroup v1 or
// v2. `root` is the directory that holds proc/ and sys/.
std::optional<int> CgroupCpuQuota(const std::filesystem::path& root = "/");

}  // namespace tdreduce
