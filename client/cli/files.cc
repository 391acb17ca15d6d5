#include "client/cli/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

absl::Status SystemError() { return absl::UnknownError(std::strerror(errno)); }

absl::StatusOr<FileBytes> ReadToEnd(int descriptor) {
  const auto bytes = std::make_shared<std::string>();
  std::string block(size_t{1} << 16, '\0');
  while (const ssize_t count = read(descriptor, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) return SystemError();
    if (count > 0) bytes->append(block, 0, count);
  }
  return FileBytes{*bytes, bytes};
}

absl::StatusOr<FileBytes> Load(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return SystemError();
  const size_t size = status.st_size;
  if (!S_ISREG(status.st_mode) || size == 0 || lseek(descriptor, 0, SEEK_CUR) != 0) {
    return ReadToEnd(descriptor);
  }
  void* const data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) return SystemError();
  return FileBytes{{static_cast<const char*>(data), size},
                   std::shared_ptr<void>(data, [size](void* mapped) { munmap(mapped, size); })};
}

// Those of the file being replaced, or else what a new file would get.
absl::StatusOr<mode_t> PermissionsFor(const std::filesystem::path& target) {
  if (struct stat status{}; stat(target.c_str(), &status) == 0) {
    if (!S_ISREG(status.st_mode)) return Invalid("exists, and is not a regular file");
    return status.st_mode & 0777;
  }
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

}  // namespace

absl::StatusOr<FileBytes> LoadFile(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return SystemError();
  const absl::Cleanup close_file = [&] { close(descriptor); };
  return Load(descriptor);
}

absl::StatusOr<FileBytes> LoadStandardInput() { return Load(STDIN_FILENO); }

absl::Status WriteAtomically(const std::string& path,
                             absl::FunctionRef<absl::Status(std::ostream&)> write) {
  std::error_code error;
  // A link stays a link: what it points to is replaced.
  const std::filesystem::path target = std::filesystem::weakly_canonical(path, error);
  if (error) return absl::UnknownError(error.message());
  TDREDUCE_ASSIGN_OR_RETURN(const mode_t permissions, PermissionsFor(target));

  std::string temporary = target.parent_path() / ".tdreduce-XXXXXX";
  const int descriptor = mkstemp(temporary.data());
  if (descriptor < 0) return SystemError();
  const absl::Cleanup close_file = [&] { close(descriptor); };
  absl::Cleanup remove_file = [&] { unlink(temporary.c_str()); };

  std::ofstream out(temporary, std::ios::binary);
  TDREDUCE_RETURN_IF_ERROR(write(out));
  if (!out.flush() || fchmod(descriptor, permissions) != 0 || fsync(descriptor) != 0 ||
      rename(temporary.c_str(), target.c_str()) != 0) {
    return SystemError();
  }
  std::move(remove_file).Cancel();
  return absl::OkStatus();
}

}  // namespace tdreduce::cli
