#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace tdreduce::formats {

// Closes a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

enum class FileKind : uint8_t { kFile, kFolder, kOther };

struct FolderEntry {
  std::string name;
  bool may_be_folder = false;  // False for a symbolic link.
};

// The readers' only way from a path to a file or a folder, so one that refuses some paths confines
// them. Paths come from callers and from index files, and may hold anything. The methods follow
// symbolic links and are thread-safe, and on a fiber they may return on another thread. Their
// errors give the cause without the path, and are NOT_FOUND if nothing is there.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual absl::StatusOr<FileKind> KindOf(const std::string& path) const = 0;
  // For reading, with O_CLOEXEC. `expected` is what KindOf gave, which may no longer be true. Only
  // for kOther, such as a pipe, may it wait for a writer.
  virtual absl::StatusOr<Descriptor> Open(const std::string& path, FileKind expected) const = 0;

  // The other calls that can wait for a volume. By default each is the plain system call.

  virtual absl::StatusOr<struct stat> Stat(const Descriptor& file) const;
  // Fails if the file ends before the range does.
  virtual absl::Status Read(const Descriptor& file, int64_t offset, int64_t count, char* out) const;
  // The folder's next few hundred entries, . and .. included. Empty at its end.
  virtual absl::StatusOr<std::vector<FolderEntry>> ListSome(const Descriptor& folder) const;
};

// All that the process may read. Relative paths begin at its working directory.
std::shared_ptr<const FileSystem> LocalFileSystem();

// The error that errno stands for.
absl::Status SystemError();

// The error for a file that has shrunk since it was opened.
absl::Status CutShort();

}  // namespace tdreduce::formats
