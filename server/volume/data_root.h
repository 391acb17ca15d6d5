#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/formats/file_system.h"

namespace tdreduce::server {

// The files and folders under `folder`, and nothing else. Paths are relative to it. Symbolic links
// are followed while they stay inside, and only regular files and folders are opened. No error
// depends on what lies outside, or names the folder.
absl::StatusOr<std::shared_ptr<const formats::FileSystem>> OpenDataRoot(const std::string& folder);

}  // namespace tdreduce::server
