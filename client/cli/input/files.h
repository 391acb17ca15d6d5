#pragma once

#include <memory>
#include <ostream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/formats/bytes.h"

// The errors here give the cause; callers add the file's name.
namespace tdreduce::cli {

// What is not a regular file, such as a pipe, is read to its end here: into memory if it is short,
// and otherwise into a temporary file. Any number of files may be open at once.
absl::StatusOr<std::shared_ptr<Bytes>> OpenFile(const std::string& path);
absl::StatusOr<std::shared_ptr<Bytes>> OpenStandardInput();

// Foresees the failures of WriteAtomically that lie in the path alone.
absl::Status CheckWritable(const std::string& path);

// Writes beside `path`, syncs and renames, so that a reader sees the old file or all of the new
// one, even after a loss of power. A link stays a link. Neither an error nor a signal such as
// Ctrl-C leaves the temporary file behind.
absl::Status WriteAtomically(const std::string& path,
                             absl::FunctionRef<absl::Status(std::ostream&)> write);

}  // namespace tdreduce::cli
