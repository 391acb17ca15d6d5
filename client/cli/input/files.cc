#include "client/cli/input/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

absl::StatusOr<std::shared_ptr<formats::Bytes>> ReadToEnd(int descriptor) {
  constexpr size_t kMostInMemory = 16 << 20;
  const auto held = std::make_shared<std::string>();
  std::shared_ptr<formats::File> copy;
  std::string block(size_t{1} << 16, '\0');
  while (const ssize_t count = read(descriptor, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) return formats::SystemError();
    if (count > 0) held->append(block, 0, count);
    if (copy == nullptr && held->size() > kMostInMemory) {
      TDREDUCE_ASSIGN_OR_RETURN(copy, formats::File::Temporary());
    }
    if (copy == nullptr) continue;
    TDREDUCE_RETURN_IF_ERROR(copy->Write(copy->size(), *held));
    held->clear();
  }
  return copy != nullptr ? copy : formats::BytesAt(*held, held);
}

// A regular file that holds a descriptor only while it is read.
class ReopenedFile final : public formats::Bytes {
 public:
  ReopenedFile(std::string path, const struct stat& status)
      : Bytes(status.st_size), path_(std::move(path)), status_(status) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    TDREDUCE_ASSIGN_OR_RETURN(const std::unique_ptr<formats::File> file, Reopen());
    return file->Read(offset, count, out);
  }

  absl::Status CheckUnchanged() const override {
    TDREDUCE_ASSIGN_OR_RETURN(const std::unique_ptr<formats::File> file, Reopen());
    return file->CheckUnchanged();
  }

 private:
  absl::StatusOr<std::unique_ptr<formats::File>> Reopen() const {
    const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return formats::SystemError();
    auto file = std::make_unique<formats::File>(descriptor, size_, status_.st_mtim);
    struct stat now {};
    if (fstat(descriptor, &now) != 0) return formats::SystemError();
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
absl::StatusOr<std::shared_ptr<formats::Bytes>> OpenDescriptor(int descriptor,
                                                               const std::string& path) {
  if (descriptor < 0) return formats::SystemError();
  absl::Cleanup close_file = [&] { close(descriptor); };
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return formats::SystemError();
  if (!S_ISREG(status.st_mode) || status.st_size == 0 || lseek(descriptor, 0, SEEK_CUR) != 0) {
    return ReadToEnd(descriptor);
  }
  if (!path.empty() && !MayStayOpen(descriptor))
    return std::make_shared<ReopenedFile>(path, status);
  std::move(close_file).Cancel();
  return std::make_shared<formats::File>(descriptor, status.st_size, status.st_mtim);
}

}  // namespace

absl::StatusOr<std::shared_ptr<formats::Bytes>> OpenFile(const std::string& path) {
  return OpenDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC), path);
}

absl::StatusOr<std::shared_ptr<formats::Bytes>> OpenStandardInput() {
  return OpenDescriptor(dup(STDIN_FILENO), "");
}

}  // namespace tdreduce::cli
