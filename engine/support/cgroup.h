#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tdreduce {

// The directories whose limits on `controller` ("cpu" or "memory") bind this process: its own
// cgroup and all above it, for v1 and v2. Not all need exist: in a container the group's path may
// be the host's. `root` is the directory that holds proc/ and sys/.
std::vector<std::filesystem::path> CgroupDirectories(const std::string& controller,
                                                     const std::filesystem::path& root);

}  // namespace tdreduce
