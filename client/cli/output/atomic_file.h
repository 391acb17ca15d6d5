#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <ostream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

// The errors here give the cause; callers add the file's name.
namespace tdreduce::cli {

// Foresees the failures of an AtomicFile that lie in the path alone.
absl::Status CheckWritable(const std::string& path);

// A file that is written beside its path, synced and renamed, so that a reader sees the old file or
// all of the new one, even after a loss of power. A link stays a link. Neither an error nor a
// signal such as Ctrl-C leaves the temporary file behind. A process has one at a time.
class AtomicFile {
 public:
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(const std::string& path);
  AtomicFile(std::filesystem::path target, mode_t permissions, int descriptor)
      : target_(std::move(target)), permissions_(permissions), descriptor_(descriptor) {}
  AtomicFile(const AtomicFile&) = delete;
  ~AtomicFile();

  // Open for reading and writing.
  int descriptor() const { return descriptor_; }
  absl::Status Commit();

 private:
  const std::filesystem::path target_;
  const mode_t permissions_;
  const int descriptor_;
  bool is_in_place_ = false;
};

// Writes an AtomicFile as a stream.
absl::Status WriteAtomically(const std::string& path,
                             absl::FunctionRef<absl::Status(std::ostream&)> write);

}  // namespace tdreduce::cli
