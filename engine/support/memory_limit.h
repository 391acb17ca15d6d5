#pragma once

#include <cstdint>
#include <filesystem>

namespace tdreduce {

// The tightest cgroup limit on this process, or the machine's memory if that is less.
int64_t UsableMemoryBytes();

// Three quarters of the tightest cgroup limit on this process, or half the machine's memory if that
// is less, in whole MiB. The rest is for code, stacks, the caller's own data and the allocator's
// slack. `root` is where /proc and /sys are found.
int64_t DefaultMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace tdreduce
