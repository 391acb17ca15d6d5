#include "engine/formats/file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "engine/formats/page_cache.h"
#include "engine/support/lent_threads.h"
#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

// The system would take the part before a NUL for the whole path.
absl::Status CheckHasNoNul(const std::string& path) {
  return path.find('\0') == std::string::npos ? absl::OkStatus() : Invalid("has a NUL character");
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

  // Threads share the copying of a cached range. Any other range gets a single read, since mounted
  // object stores are fast only when they are read in order.
  absl::Status Read(const Descriptor& file, int64_t offset, int64_t count,
                    char* out) const override {
    ThreadPool& threads = LentThreads::Get();
    if (threads.threads() > 1 && ReadIfCached(file, offset, count, out, threads)) return {};
    return FileSystem::Read(file, offset, count, out);
  }
};

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

absl::StatusOr<struct stat> FileSystem::Stat(const Descriptor& file) const {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return SystemError();
  return status;
}

absl::Status FileSystem::Read(const Descriptor& file, int64_t offset, int64_t count,
                              char* out) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(file.get(), out + done, count - done, offset + done);
    if (got == 0) return CutShort();
    if (got < 0 && errno != EINTR) return SystemError();
    done += std::max<ssize_t>(got, 0);
  }
  return absl::OkStatus();
}

// readdir would need a DIR that owns the descriptor, and glibc wraps this call only since 2.30.
absl::StatusOr<std::vector<FolderEntry>> FileSystem::ListSome(const Descriptor& folder) const {
  std::vector<dirent64> records(64);
  const int64_t size =
      syscall(SYS_getdents64, folder.get(), records.data(), records.size() * sizeof(dirent64));
  if (size < 0) return SystemError();
  std::vector<FolderEntry> entries;
  for (int64_t at = 0; at < size;) {
    const auto* const record =
        reinterpret_cast<const dirent64*>(reinterpret_cast<const char*>(records.data()) + at);
    entries.push_back({record->d_name, record->d_type == DT_DIR || record->d_type == DT_UNKNOWN});
    at += record->d_reclen;
  }
  return entries;
}

absl::Status SystemError() {
  const int number = errno;
  return {number == ENOTDIR ? absl::StatusCode::kNotFound : absl::ErrnoToStatusCode(number),
          std::generic_category().message(number)};
}

absl::Status CutShort() { return Invalid("was cut short while it was being read"); }

std::shared_ptr<const FileSystem> LocalFileSystem() { return std::make_shared<Local>(); }

}  // namespace tdreduce::formats
