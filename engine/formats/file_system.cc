#include "engine/formats/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/formats/bytes.h"
#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

// The system would take the part before a NUL for the whole path.
absl::Status CheckHasNoNul(const std::string& path) {
  return path.find('\0') == std::string::npos ? absl::OkStatus() : Invalid("a path has no NUL");
}

class Local final : public FileSystem {
 public:
  absl::StatusOr<FileKind> KindOf(const std::string& path) const override {
    TDREDUCE_RETURN_IF_ERROR(CheckHasNoNul(path));
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) return SystemError();
    if (S_ISREG(status.st_mode)) return FileKind::kFile;
    return S_ISDIR(status.st_mode) ? FileKind::kFolder : FileKind::kOther;
  }

  absl::StatusOr<Descriptor> Open(const std::string& path, FileKind expected) const override {
    TDREDUCE_RETURN_IF_ERROR(CheckHasNoNul(path));
    const int waiting = expected == FileKind::kOther ? 0 : O_NONBLOCK;
    const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | waiting);
    if (number < 0) return SystemError();
    return Descriptor(number);
  }
};

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::shared_ptr<const FileSystem> LocalFileSystem() { return std::make_shared<Local>(); }

}  // namespace tdreduce::formats
