#include "engine/formats/bytes.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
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

class Part final : public Bytes {
 public:
  Part(std::shared_ptr<Bytes> whole, int64_t start, int64_t size)
      : Bytes(size), whole_(std::move(whole)), start_(start) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    return whole_->Read(start_ + offset, count, out);
  }

 private:
  const std::shared_ptr<Bytes> whole_;
  const int64_t start_;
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

absl::StatusOr<std::string> Bytes::Text(int64_t offset, int64_t count) {
  std::string text(std::clamp<int64_t>(size_ - offset, 0, count), '\0');
  if (!text.empty()) TDREDUCE_RETURN_IF_ERROR(Read(offset, std::ssize(text), text.data()));
  return text;
}

std::shared_ptr<Bytes> BytesAt(std::string_view bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<MemoryBytes>(bytes, std::move(owner));
}

std::shared_ptr<Bytes> PartOf(std::shared_ptr<Bytes> bytes, int64_t start, int64_t size) {
  return std::make_shared<Part>(std::move(bytes), start, size);
}

absl::StatusOr<std::shared_ptr<TemporaryFile>> TemporaryFile::Make() {
  std::string name = TemporaryFolder() + "/tdreduce-XXXXXX";
  Descriptor descriptor(mkostemp(name.data(), O_CLOEXEC));
  if (descriptor.get() < 0) return TemporaryError();
  unlink(name.c_str());
  return std::make_shared<TemporaryFile>(std::move(descriptor));
}

absl::Status TemporaryFile::Read(int64_t offset, int64_t count, char* out) {
  return LocalFileSystem()->Read(descriptor_, offset, count, out);
}

absl::Status TemporaryFile::Write(int64_t offset, std::string_view bytes) {
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t put = pwrite(descriptor_.get(), &bytes[done], bytes.size() - done, offset + done);
    if (put < 0 && errno != EINTR) return TemporaryError();
    done += std::max<ssize_t>(put, 0);
  }
  size_ = std::max(size_, offset + std::ssize(bytes));
  return absl::OkStatus();
}

}  // namespace tdreduce::formats
