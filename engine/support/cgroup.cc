#include "engine/support/cgroup.h"

#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace tdreduce {

namespace fs = std::filesystem;

std::vector<fs::path> CgroupDirectories(const std::string& controller, const fs::path& root) {
  std::vector<fs::path> directories;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // "id:controllers:path", where v2 lists no controllers.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool unified = fields[1].empty();
    if (!unified && !absl::StrContains("," + fields[1] + ",", "," + controller + ",")) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (unified ? "" : controller);
    for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
      directories.push_back(mount / group);
      if (group.empty()) break;
    }
  }
  return directories;
}

}  // namespace tdreduce
