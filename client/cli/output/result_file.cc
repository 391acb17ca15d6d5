#include "client/cli/output/result_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <utility>

#include "client/cli/output/report.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

// With its blocks set aside, a full disk is found before the work, and cannot fault a mapping.
absl::Status SetAside(int descriptor, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  // Asking for too much would fill the disk before it failed.
  if (struct statvfs disk{}; fstatvfs(descriptor, &disk) == 0 && disk.f_blocks > 0) {
    const double room = static_cast<double>(disk.f_bfree) * static_cast<double>(disk.f_frsize);
    if (static_cast<double>(bytes) > room) {
      return TooLarge("the results take ", ByteSize(bytes), ", and its disk has room for ",
                      ByteSize(static_cast<int64_t>(room)));
    }
  }
  errno = posix_fallocate(descriptor, 0, bytes);
  return errno == 0 ? absl::OkStatus() : formats::SystemError();
}

formats::Placement OneAfterAnother(const std::vector<Tensor>& leaves) {
  formats::Placement placement;
  int64_t offset = 0;
  for (const Tensor& leaf : leaves) {
    placement.offsets.push_back(offset);
    offset += RoundUp(leaf.bytes(), sizeof(double));
  }
  return placement;
}

}  // namespace

Value Combine(std::span<const Result> results) {
  if (results.size() == 1) return results.front().value;
  TensorDict dict;
  for (const Result& result : results) dict.entries.push_back({result.name, result.value});
  return dict;
}

absl::Status ResultFile::Begin(std::span<const Result> results) {
  return status_ = Create(results);
}

absl::Status ResultFile::Write(const core::TensorBox& box, const std::byte* elements) {
  return status_ = WriteBox(box, elements);
}

absl::Status ResultFile::Create(std::span<const Result> results) {
  // A call that is retried begins again.
  mapping_.reset();
  file_.reset();
  leaves_.clear();
  offsets_.clear();

  value_ = Combine(results);
  tensor_name_ = results.front().name;
  ForEachLeaf(value_, [&](const Tensor& leaf) { leaves_.push_back(leaf); });
  std::optional<formats::Placement> placement;
  if (format_.place != nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(placement, format_.place(value_, tensor_name_, metadata_));
  }
  needs_converting_ = !placement;
  if (!placement) placement = OneAfterAnother(leaves_);
  const std::string& header = placement->header;
  size_ = std::ssize(header);
  for (size_t i = 0; i < leaves_.size(); ++i) {
    offsets_.push_back(std::ssize(header) + placement->offsets[i]);
    size_ = std::max(size_, offsets_[i] + leaves_[i].bytes());
  }
  TDREDUCE_ASSIGN_OR_RETURN(file_, AtomicFile::Create(path_));
  TDREDUCE_RETURN_IF_ERROR(SetAside(file_->descriptor(), size_));
  return WriteAt(0, header.data(), std::ssize(header));
}

absl::Status ResultFile::WriteBox(const core::TensorBox& box, const std::byte* elements) {
  const Tensor& leaf = leaves_[box.tensor];
  const int64_t offset = offsets_[box.tensor];
  const BoxRuns runs(leaf.shape, box.box);
  const int64_t run_bytes = runs.length() * SizeOf(leaf.dtype);
  // A box of a few columns would take a system call for every few elements.
  constexpr int64_t kShortRunBytes = 4096;
  if (runs.count() > 1 && run_bytes < kShortRunBytes) {
    if (mapping_ == nullptr) mapping_ = Map(PROT_READ | PROT_WRITE, MAP_SHARED);
    if (mapping_ != nullptr) {
      Paste(elements, box.box, {leaf.dtype, leaf.shape, mapping_.get() + offset});
      return absl::OkStatus();
    }
  }
  for (int64_t run = 0; run < runs.count(); ++run) {
    TDREDUCE_RETURN_IF_ERROR(WriteAt(offset + runs.Offset(run) * SizeOf(leaf.dtype),
                                     elements + run * run_bytes, run_bytes));
  }
  return absl::OkStatus();
}

absl::Status ResultFile::WriteAt(int64_t offset, const void* bytes, int64_t count) {
  for (int64_t done = 0; done < count;) {
    const ssize_t written = pwrite(file_->descriptor(), static_cast<const char*>(bytes) + done,
                                   count - done, offset + done);
    if (written < 0) return formats::SystemError();
    done += written;
  }
  return absl::OkStatus();
}

std::shared_ptr<std::byte> ResultFile::Map(int protection, int flags) const {
  const int64_t size = std::max<int64_t>(size_, 1);
  void* const start = mmap(nullptr, size, protection, flags, file_->descriptor(), 0);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(start), [size](std::byte* mapped) { munmap(mapped, size); }};
}

absl::Status ResultFile::Commit() {
  mapping_.reset();
  if (!needs_converting_) return file_->Commit();
  const std::shared_ptr<std::byte> gathered = Map(PROT_READ, MAP_PRIVATE);
  if (gathered == nullptr) return formats::SystemError();
  file_.reset();  // This unlinks the file, but the mapping keeps its pages.
  auto offset = offsets_.begin();
  ForEachLeaf(value_, [&](Tensor& leaf) { leaf.data = gathered.get() + *offset++; });
  return WriteAtomically(
      path_, [&](std::ostream& out) { return format_.write(value_, tensor_name_, out); });
}

}  // namespace tdreduce::cli
