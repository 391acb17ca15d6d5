#pragma once

#include <string>
#include <vector>

#include "engine/formats/file_set.h"

namespace tdreduce::formats {

// The path itself if it exists. Otherwise what it matches with *, ?, [...] and **, in the order of
// their bytes. As in a shell, a wildcard does not match a leading dot, and ** follows no link.
// NOT_FOUND if there is nothing.
absl::StatusOr<std::vector<std::string>> ExpandPath(FileSet& files, const std::string& pattern);

}  // namespace tdreduce::formats
