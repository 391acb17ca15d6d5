#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

// The errors here give the cause; callers add the file's name.
namespace tdreduce::cli {

struct FileBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

// Maps a regular file, and reads anything else, such as a pipe, to its end.
absl::StatusOr<FileBytes> LoadFile(const std::string& path);
absl::StatusOr<FileBytes> LoadStandardInput();

// Writes beside `path` and renames, so that a reader sees the old file or all of the new one. A
// link stays a link. Neither an error nor a signal such as Ctrl-C leaves the temporary file behind.
absl::Status WriteAtomically(const std::string& path,
                             absl::FunctionRef<absl::Status(std::ostream&)> write);

}  // namespace tdreduce::cli
