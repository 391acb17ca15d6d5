#include "client/cli/files.h"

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

// Takes over the descriptor, which may be the result of a failed call.
absl::StatusOr<std::shared_ptr<Bytes>> OpenDescriptor(int descriptor) {
  if (descriptor < 0) return SystemError();
  absl::Cleanup close_file = [&] { close(descriptor); };
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return SystemError();
  if (!S_ISREG(status.st_mode) || status.st_size == 0 || lseek(descriptor, 0, SEEK_CUR) != 0) {
    return ReadToEnd(descriptor);
  }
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
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ}) {
    if (std::signal(signal, RemoveTemporaryAndDie) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  const int descriptor = mkstemp(temporary_name.data());
  if (descriptor < 0) return SystemError();
  return descriptor;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Bytes>> OpenFile(const std::string& path) {
  return OpenDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

absl::StatusOr<std::shared_ptr<Bytes>> OpenStandardInput() {
  return OpenDescriptor(dup(STDIN_FILENO));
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
  TDREDUCE_RETURN_IF_ERROR(write(out));
  if (!out.flush() || fchmod(descriptor, permissions) != 0 || fsync(descriptor) != 0 ||
      rename(temporary, target.c_str()) != 0) {
    return SystemError();
  }
  std::move(remove_file).Cancel();
  return absl::OkStatus();
}

}  // namespace tdreduce::cli
