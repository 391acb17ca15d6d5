#include "client/cli/output/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "engine/formats/bytes.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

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

// Follows links, even to a file that does not exist yet.
absl::StatusOr<std::filesystem::path> FinalTarget(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;  // As in Linux.
  for (int links = 0; links <= kMaxLinks; ++links) {
    std::error_code not_a_link;
    const std::filesystem::path next = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / next;
  }
  return absl::UnknownError(std::strerror(ELOOP));
}

// The file being written, where a signal handler on any thread can read its name.
std::array<char, PATH_MAX> temporary_name;

void RemoveTemporaryAndDie(int signal) {
  unlink(temporary_name.data());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// Returns the descriptor.
absl::StatusOr<int> CreateTemporary(const std::filesystem::path& folder) {
  const std::string pattern = folder / ".tdreduce-XXXXXX";
  if (pattern.size() >= temporary_name.size())
    return absl::UnknownError(std::strerror(ENAMETOOLONG));
  std::memcpy(temporary_name.data(), pattern.c_str(), pattern.size() + 1);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    if (std::signal(signal, RemoveTemporaryAndDie) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  const int descriptor = mkstemp(temporary_name.data());
  if (descriptor < 0) return formats::SystemError();
  return descriptor;
}

// The permissions are meant for the old file's owner and group. Only root may hand a file over,
// but any member of a group may give it that group.
void KeepOwner(const std::filesystem::path& target, int descriptor) {
  struct stat old {};
  if (stat(target.c_str(), &old) != 0 || fchown(descriptor, old.st_uid, old.st_gid) == 0) return;
  std::ignore = fchown(descriptor, -1, old.st_gid);
}

// A rename lasts through a loss of power only once its folder is on the disk. A folder that may
// not be read cannot be synced, and neither can those of some file systems.
absl::Status SyncFolder(const std::filesystem::path& folder) {
  const int descriptor = open((folder / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return absl::OkStatus();
  const absl::Cleanup close_folder = [&] { close(descriptor); };
  if (fsync(descriptor) == 0 || errno == EINVAL) return absl::OkStatus();
  const absl::Status error = formats::SystemError();
  return Within("the new file is in place, but may not be on the disk", error);
}

}  // namespace

absl::Status CheckWritable(const std::string& path) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::filesystem::path target, FinalTarget(path));
  TDREDUCE_RETURN_IF_ERROR(PermissionsFor(target).status());
  const std::filesystem::path folder = target.parent_path() / ".";
  return access(folder.c_str(), W_OK) == 0 ? absl::OkStatus() : formats::SystemError();
}

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const std::string& path) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::filesystem::path target, FinalTarget(path));
  TDREDUCE_ASSIGN_OR_RETURN(const mode_t permissions, PermissionsFor(target));
  TDREDUCE_ASSIGN_OR_RETURN(const int descriptor, CreateTemporary(target.parent_path()));
  return std::make_unique<AtomicFile>(target, permissions, descriptor);
}

AtomicFile::~AtomicFile() {
  if (!is_in_place_) unlink(temporary_name.data());
  close(descriptor_);
}

absl::Status AtomicFile::Commit() {
  KeepOwner(target_, descriptor_);
  if (fchmod(descriptor_, permissions_) != 0 || fsync(descriptor_) != 0 ||
      rename(temporary_name.data(), target_.c_str()) != 0) {
    return formats::SystemError();
  }
  is_in_place_ = true;
  return SyncFolder(target_.parent_path());
}

absl::Status WriteAtomically(const std::string& path,
                             absl::FunctionRef<absl::Status(std::ostream&)> write) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file, AtomicFile::Create(path));
  std::ofstream out(temporary_name.data(), std::ios::binary);
  if (!out) return formats::SystemError();
  absl::Status written = write(out);
  if (out && !written.ok()) return written;  // Otherwise errno has the cause.
  return out.flush() ? file->Commit() : formats::SystemError();
}

}  // namespace tdreduce::cli
