#include "engine/formats/bytes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

class MemoryBytes final : public Bytes {
 public:
  MemoryBytes(std::string_view bytes, std::shared_ptr<const void> owner)
      : Bytes(std::ssize(bytes)), bytes_(bytes), owner_(std::move(owner)) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    bytes_.copy(out, count, offset);
    return absl::OkStatus();
  }

 private:
  const std::string_view bytes_;
  const std::shared_ptr<const void> owner_;
};

std::string TemporaryFolder() {
  const char* const folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

absl::Status TemporaryError() {
  const absl::Status error = SystemError();
  return Within("needs a temporary copy in " + TemporaryFolder() + " (set TMPDIR to change that)",
                error);
}

}  // namespace

absl::Status SystemError() { return absl::UnknownError(std::strerror(errno)); }

absl::StatusOr<std::string> Bytes::Text(int64_t offset, int64_t count) {
  std::string text(std::clamp<int64_t>(size_ - offset, 0, count), '\0');
  if (!text.empty()) TDREDUCE_RETURN_IF_ERROR(Read(offset, std::ssize(text), text.data()));
  return text;
}

std::shared_ptr<Bytes> BytesAt(std::string_view bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<MemoryBytes>(bytes, std::move(owner));
}

File::~File() { close(descriptor_); }

absl::StatusOr<std::shared_ptr<File>> File::Temporary() {
  std::string name = TemporaryFolder() + "/tdreduce-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) return TemporaryError();
  unlink(name.c_str());
  return std::make_shared<File>(descriptor, 0);
}

absl::Status File::Read(int64_t offset, int64_t count, char* out) {
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor_, out + done, count - done, offset + done);
    if (got == 0) return Invalid("was cut short while it was being read");
    if (got < 0 && errno != EINTR) return SystemError();
    done += std::max<ssize_t>(got, 0);
  }
  return absl::OkStatus();
}

absl::Status File::CheckUnchanged() const {
  if (modified_.tv_sec == 0) return absl::OkStatus();
  struct stat now {};
  if (fstat(descriptor_, &now) != 0) return SystemError();
  if (now.st_size < size_) return Invalid("was cut short while it was being read");
  if (now.st_size > size_ || now.st_mtim.tv_sec != modified_.tv_sec ||
      now.st_mtim.tv_nsec != modified_.tv_nsec) {
    return Invalid("was changed while it was being read");
  }
  return absl::OkStatus();
}

absl::Status File::Write(int64_t offset, std::string_view bytes) {
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t put = pwrite(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (put < 0 && errno != EINTR) return TemporaryError();
    done += std::max<ssize_t>(put, 0);
  }
  size_ = std::max(size_, offset + std::ssize(bytes));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<TemporaryCopy>> TemporaryCopy::Make(int64_t size) {
  thread_local std::weak_ptr<File> shared;
  thread_local int64_t taken = 0;
  std::shared_ptr<File> file = shared.lock();
  if (file == nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(file, File::Temporary());
    shared = file;
    taken = 0;
  }
  return std::make_shared<TemporaryCopy>(file, std::exchange(taken, taken + size), size);
}

}  // namespace tdreduce::formats
