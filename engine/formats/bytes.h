#pragma once

#include <cstdint>
#include <ctime>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

// The errors here give the cause; callers add the file's name.
namespace tdreduce::formats {

// Bytes that can be read in any order, though perhaps fastest from front to back.
class Bytes {
 public:
  explicit Bytes(int64_t size) : size_(size) {}
  Bytes(const Bytes&) = delete;
  virtual ~Bytes() = default;

  int64_t size() const { return size_; }

  // The range must lie within the size.
  virtual absl::Status Read(int64_t offset, int64_t count, char* out) = 0;
  // As many of the `count` bytes from `offset` as there are.
  absl::StatusOr<std::string> Text(int64_t offset = 0, int64_t count = INT64_MAX);

  // Fails if what was read may be from different versions of the bytes.
  virtual absl::Status CheckUnchanged() const { return absl::OkStatus(); }

 protected:
  int64_t size_;
};

// `owner` is kept with the result.
std::shared_ptr<Bytes> BytesAt(std::string_view bytes, std::shared_ptr<const void> owner = nullptr);

// A regular file. It is read, not mapped: a mapping would stay resident, and would end the process
// with SIGBUS if the file shrank.
class File final : public Bytes {
 public:
  // Takes over the descriptor.
  File(int descriptor, int64_t size, timespec modified = {})
      : Bytes(size), descriptor_(descriptor), modified_(modified) {}
  ~File() override;

  // An empty one in $TMPDIR. It has no name, so it is gone however the process ends.
  static absl::StatusOr<std::shared_ptr<File>> Temporary();

  absl::Status Read(int64_t offset, int64_t count, char* out) override;
  absl::Status CheckUnchanged() const override;
  // For a temporary one, which grows.
  absl::Status Write(int64_t offset, std::string_view bytes);

 private:
  const int descriptor_;
  const timespec modified_;  // Zero for a temporary one.
};

// A part of one temporary file that all copies share, since there may be more of them than a
// process has descriptors.
class TemporaryCopy final : public Bytes {
 public:
  static absl::StatusOr<std::shared_ptr<TemporaryCopy>> Make(int64_t size);
  TemporaryCopy(std::shared_ptr<File> file, int64_t start, int64_t size)
      : Bytes(size), file_(std::move(file)), start_(start) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    return file_->Read(start_ + offset, count, out);
  }
  absl::Status Write(int64_t offset, std::string_view bytes) {
    return file_->Write(start_ + offset, bytes);
  }

 private:
  const std::shared_ptr<File> file_;
  const int64_t start_;
};

// For what errno says.
absl::Status SystemError();

}  // namespace tdreduce::formats
