#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/formats/file_system.h"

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

  // Fails if what was read may be damaged, or from different versions of the bytes.
  virtual absl::Status Verify() { return absl::OkStatus(); }

 protected:
  int64_t size_;
};

// Any signature that begins a file lies within this many bytes.
inline constexpr int64_t kTellingBytes = 64;

// A view of `bytes`, which keeps `owner` alive.
std::shared_ptr<Bytes> BytesAt(std::string_view bytes, std::shared_ptr<const void> owner = nullptr);

// The range must lie within `bytes`.
std::shared_ptr<Bytes> PartOf(std::shared_ptr<Bytes> bytes, int64_t start, int64_t size);

// A file in $TMPDIR that grows as it is written. It has no name, so it is gone however the process
// ends.
class TemporaryFile final : public Bytes {
 public:
  static absl::StatusOr<std::shared_ptr<TemporaryFile>> Make();
  explicit TemporaryFile(Descriptor descriptor) : Bytes(0), descriptor_(std::move(descriptor)) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override;
  absl::Status Write(int64_t offset, std::string_view bytes);

 private:
  const Descriptor descriptor_;
};

// A part of a temporary file.
class TemporaryCopy final : public Bytes {
 public:
  TemporaryCopy(std::shared_ptr<TemporaryFile> file, int64_t start, int64_t size)
      : Bytes(size), file_(std::move(file)), start_(start) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    return file_->Read(start_ + offset, count, out);
  }
  absl::Status Write(int64_t offset, std::string_view bytes) {
    return file_->Write(start_ + offset, bytes);
  }

 private:
  const std::shared_ptr<TemporaryFile> file_;
  const int64_t start_;
};

}  // namespace tdreduce::formats
