#include "client/cli/input/files.h"

#include <fcntl.h>
#include <sys/resource.h>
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
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

absl::StatusOr<std::shared_ptr<Bytes>> ReadToEnd(int descriptor) {
  constexpr size_t kMostInMemory = 16 << 20;
  const auto held = std::make_shared<std::string>();
  std::shared_ptr<File> copy;
  std::string block(size_t{1} << 16, '\0');
  while (const ssize_t count = read(descriptor, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) return SystemError();
    if (count > 0) held->append(block, 0, count);
    if (copy == nullptr && held->size() > kMostInMemory) {
      TDREDUCE_ASSIGN_OR_RETURN(copy, File::Temporary());
    }
    if (copy == nullptr) continue;
    TDREDUCE_RETURN_IF_ERROR(copy->Write(copy->size(), *held));
    held->clear();
  }
  return copy != nullptr ? copy : BytesAt(*held, held);
}

// A regular file that holds a descriptor only while it is read.
class ReopenedFile final : public Bytes {
 public:
  ReopenedFile(std::string path, const struct stat& status)
      : Bytes(status.st_size), path_(std::move(path)), status_(status) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    TDREDUCE_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, Reopen());
    return file->Read(offset, count, out);
  }

  absl::Status CheckUnchanged() const override {
    TDREDUCE_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, Reopen());
    return file->CheckUnchanged();
  }

 private:
  absl::StatusOr<std::unique_ptr<File>> Reopen() const {
    const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return SystemError();
    auto file = std::make_unique<File>(descriptor, size_, status_.st_mtim);
    struct stat now {};
    if (fstat(descriptor, &now) != 0) return SystemError();
    if (now.st_dev == status_.st_dev && now.st_ino == status_.st_ino) return file;
    return Invalid("was replaced while it was being read");
  }

  const std::string path_;
  const struct stat status_;
};

// Descriptors are handed out lowest first. Half of them are left for sockets and the output.
bool MayStayOpen(int descriptor) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(descriptor) < limit.rlim_cur / 2;
}

// Takes over the descriptor, which may be the result of a failed call. `path` is empty if the file
// cannot be opened again.
absl::StatusOr<std::shared_ptr<Bytes>> OpenDescriptor(int descriptor, const std::string& path) {
  if (descriptor < 0) return SystemError();
  absl::Cleanup close_file = [&] { close(descriptor); };
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return SystemError();
  if (!S_ISREG(status.st_mode) || status.st_size == 0 || lseek(descriptor, 0, SEEK_CUR) != 0) {
    return ReadToEnd(descriptor);
  }
  if (!path.empty() && !MayStayOpen(descriptor))
    return std::make_shared<ReopenedFile>(path, status);
  std::move(close_file).Cancel();
  return std::make_shared<File>(descriptor, status.st_size, status.st_mtim);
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
  if (descriptor < 0) return SystemError();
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
  const absl::Status error = SystemError();
  return Within("the new file is in place, but may not be on the disk", error);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Bytes>> OpenFile(const std::string& path) {
  return OpenDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC), path);
}

absl::StatusOr<std::shared_ptr<Bytes>> OpenStandardInput() {
  return OpenDescriptor(dup(STDIN_FILENO), "");
}

absl::Status CheckWritable(const std::string& path) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::filesystem::path target, FinalTarget(path));
  TDREDUCE_RETURN_IF_ERROR(PermissionsFor(target).status());
  const std::filesystem::path folder = target.parent_path() / ".";
  return access(folder.c_str(), W_OK) == 0 ? absl::OkStatus() : SystemError();
}

absl::Status WriteAtomically(const std::string& path,
                             absl::FunctionRef<absl::Status(std::ostream&)> write) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::filesystem::path target, FinalTarget(path));
  TDREDUCE_ASSIGN_OR_RETURN(const mode_t permissions, PermissionsFor(target));

  TDREDUCE_ASSIGN_OR_RETURN(const int descriptor, CreateTemporary(target.parent_path()));
  const char* const temporary = temporary_name.data();
  const absl::Cleanup close_file = [&] { close(descriptor); };
  absl::Cleanup remove_file = [&] { unlink(temporary); };

  std::ofstream out(temporary, std::ios::binary);
  if (!out) return SystemError();
  KeepOwner(target, descriptor);
  absl::Status written = write(out);
  if (out && !written.ok()) return written;  // Otherwise errno has the cause.
  if (!out.flush() || fchmod(descriptor, permissions) != 0 || fsync(descriptor) != 0 ||
      rename(temporary, target.c_str()) != 0) {
    return SystemError();
  }
  std::move(remove_file).Cancel();
  return SyncFolder(target.parent_path());
}

}  // namespace tdreduce::cli
