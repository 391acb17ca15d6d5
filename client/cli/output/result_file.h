#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/output/atomic_file.h"
#include "engine/core/source.h"
#include "engine/formats/formats.h"

namespace tdreduce::cli {

// The value of a single op, or else a dict with a key for each op.
Value Combine(std::span<const Result> results);

// Takes results box by box into the file of --output, so that they need no memory. Where the format
// has no place for them as they are, they gather in a temporary file that is converted at the end.
class ResultFile final : public core::Sink {
 public:
  // `path` has the extension of a format.
  explicit ResultFile(std::string path, formats::Metadata metadata = {})
      : path_(std::move(path)), metadata_(std::move(metadata)) {}

  absl::Status Begin(std::span<const Result> results) override;
  absl::Status Write(const core::TensorBox& box, const std::byte* elements) override;

  // The error of Begin or Write, if one failed. That is then why the call failed.
  const absl::Status& status() const { return status_; }

  // Puts the file in place, once every element is written.
  absl::Status Commit();

 private:
  absl::Status Create(std::span<const Result> results);
  absl::Status WriteBox(const core::TensorBox& box, const std::byte* elements);
  absl::Status WriteAt(int64_t offset, const void* bytes, int64_t count);
  // Maps the whole file. Null if its file system cannot do that.
  std::shared_ptr<std::byte> Map(int protection, int flags) const;

  const std::string path_;
  const formats::Metadata metadata_;
  const formats::Format& format_ = *formats::FormatOfName(path_);
  absl::Status status_;

  Value value_;  // Without elements.
  std::string tensor_name_;
  std::vector<Tensor> leaves_;
  std::vector<int64_t> offsets_;  // Of the leaves in the file.
  int64_t size_ = 0;
  bool needs_converting_ = false;
  std::unique_ptr<AtomicFile> file_;
  std::shared_ptr<std::byte> mapping_;  // Made for the first box with short runs.
};

}  // namespace tdreduce::cli
