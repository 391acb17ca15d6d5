#pragma once

#include <ostream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

// The errors here give the cause; callers add the file's name.
namespace tdreduce::cli {

// Foresees the failures of WriteAtomically that lie in the path alone.
absl::Status CheckWritable(const std::string& path);

// Writes beside `path`, syncs and renames, so that a reader sees the old file or all of the new
// one, even after a loss of power. A link stays a link. Neither an error nor a signal such as
// Ctrl-C leaves the temporary file behind.
absl::Status WriteAtomically(const std::string& path,
                             absl::FunctionRef<absl::Status(std::ostream&)> write);

}  // namespace tdreduce::cli
