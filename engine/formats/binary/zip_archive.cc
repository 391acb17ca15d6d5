#include "engine/formats/binary/zip_archive.h"

#include <algorithm>
#include <cstring>

#include "engine/formats/limits.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"

namespace tdreduce::formats {
namespace {

// The unpacked bytes of a member. The read that reaches their end verifies the checksum.
class Member final : public Bytes {
 public:
  Member(std::shared_ptr<zip_t> archive, const zip_stat_t& stat, std::shared_ptr<Budget> budget)
      : Bytes(static_cast<int64_t>(stat.size)),
        budget_(std::move(budget)),
        loan_(*budget_),
        archive_(std::move(archive)),
        index_(stat.index),
        stored_(stat.comp_method == ZIP_CM_STORE) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    // Deflated bytes can only be unpacked from their start. So once they are read out of order,
    // they are unpacked one last time, into a temporary file and as far as they are needed.
    constexpr int64_t kQuickToUnpackBytes = 64 << 10;
    const bool in_order = position_ == 0 || offset == position_;
    if (copy_ == nullptr && !in_order && !stored_ && size_ > kQuickToUnpackBytes) {
      TDREDUCE_RETURN_IF_ERROR(GoTo(0));
      TDREDUCE_ASSIGN_OR_RETURN(copy_, budget_->MakeTemporaryCopy(size_));
    }
    if (copy_ != nullptr) {
      TDREDUCE_RETURN_IF_ERROR(budget_->CheckCancelled());
      TDREDUCE_RETURN_IF_ERROR(CopyUpTo(offset + count));
      return copy_->Read(offset, count, out);
    }
    TDREDUCE_RETURN_IF_ERROR(GoTo(offset));
    return Next(count, out);
  }

  absl::Status Verify() override {
    if (verified_ || file_ == nullptr) return absl::OkStatus();
    return copy_ != nullptr ? CopyUpTo(size_) : GoTo(size_);
  }

 private:
  absl::Status GoTo(int64_t offset) {
    constexpr int64_t kInflaterBytes = 80 << 10;
    constexpr int64_t kHandleBytes = 2 << 10;
    // After a seek libzip no longer verifies the checksum. So a stored member is read to its end
    // before the first step back, and only then may seek.
    if (stored_ && !verified_ && offset < position_) TDREDUCE_RETURN_IF_ERROR(GoTo(size_));
    const bool seeks = stored_ && verified_;
    if (file_ == nullptr || (offset < position_ && !seeks)) {
      loan_.Clear();
      TDREDUCE_RETURN_IF_ERROR(loan_.Add(stored_ ? kHandleBytes : kInflaterBytes));
      file_.reset(zip_fopen_index(archive_.get(), index_, 0));
      if (file_ == nullptr) return Invalid("cannot be unpacked: ", zip_strerror(archive_.get()));
      position_ = 0;
    }
    if (seeks && offset != position_) {
      position_ = offset;
      return zip_fseek(file_.get(), offset, SEEK_SET) == 0 ? absl::OkStatus() : Damage();
    }
    std::string skipped(std::min(offset - position_, kBlockBytes), '\0');
    while (position_ < offset) {
      TDREDUCE_RETURN_IF_ERROR(Next(std::min(offset - position_, kBlockBytes), skipped.data()));
    }
    return absl::OkStatus();
  }

  absl::Status Next(int64_t count, char* out) {
    if (zip_fread(file_.get(), out, count) != count) return Damage();
    position_ += count;
    if (position_ < size_) return absl::OkStatus();
    // libzip verifies the checksum only on a read past the end.
    if (char extra = 0; !verified_ && zip_fread(file_.get(), &extra, 1) != 0) return Damage();
    verified_ = true;
    file_.reset();
    loan_.Clear();
    return absl::OkStatus();
  }

  absl::Status CopyUpTo(int64_t end) {
    for (std::string block; position_ < end;) {
      block.resize(std::min(size_ - position_, kBlockBytes));
      TDREDUCE_RETURN_IF_ERROR(Next(std::ssize(block), block.data()));
      TDREDUCE_RETURN_IF_ERROR(copy_->Write(position_ - std::ssize(block), block));
    }
    return absl::OkStatus();
  }

  absl::Status Damage() const {
    const bool failed = zip_error_code_zip(zip_file_get_error(file_.get())) != ZIP_ER_OK;
    return Invalid("is damaged: ", failed ? zip_file_strerror(file_.get()) : "wrong size");
  }

  const std::shared_ptr<Budget> budget_;
  Budget::Loan loan_;  // For `file_`.
  const std::shared_ptr<zip_t> archive_;
  const uint64_t index_;
  const bool stored_;
  ZipMember file_;  // Null before the start and at the end.
  int64_t position_ = 0;
  bool verified_ = false;
  std::shared_ptr<TemporaryCopy> copy_;  // Of the bytes before `position_`.
};

template <class Integer>
uint64_t FieldAt(std::string_view record, size_t offset) {
  Integer value = 0;
  if (offset + sizeof(value) <= record.size()) std::memcpy(&value, &record[offset], sizeof(value));
  return value;
}

// libzip allocates for all that an end record claims, so the claims are read first. It tries every
// such record near the end of the file. Gives the largest directory's size, with its comment.
absl::StatusOr<uint64_t> DirectoryBytes(Bytes& file) {
  constexpr int64_t kLocatorBytes = 20;
  constexpr int64_t kTailBytes = kLocatorBytes + 22 + (64 << 10);
  constexpr uint64_t kLeastEntryBytes = 46;
  const int64_t start = std::max<int64_t>(file.size() - kTailBytes, 0);
  TDREDUCE_ASSIGN_OR_RETURN(const std::string text, file.Text(start));
  const std::string_view tail = text;
  uint64_t most = 0;
  for (size_t at = 0; (at = tail.find("PK\5\6", at)) != tail.npos; ++at) {
    uint64_t entries = FieldAt<uint16_t>(tail, at + 10);
    uint64_t bytes = FieldAt<uint32_t>(tail, at + 12);
    if (at >= kLocatorBytes && tail.substr(at - kLocatorBytes).starts_with("PK\6\7")) {
      const uint64_t offset = std::min<uint64_t>(FieldAt<uint64_t>(tail, at - 12), file.size());
      TDREDUCE_ASSIGN_OR_RETURN(const std::string zip64, file.Text(offset, 56));
      entries = FieldAt<uint64_t>(zip64, 32);
      bytes = FieldAt<uint64_t>(zip64, 40);
    } else if (FieldAt<uint32_t>(tail, at + 4) != 0) {
      continue;  // Its disk numbers are not 0, so this is most likely a tensor's elements.
    }
    if (bytes > start + at) continue;
    if (entries > kMaxEntries) return TooLarge("has over ", kMaxEntries, " members");
    most = std::max(most, std::max(bytes, entries * kLeastEntryBytes) + tail.size() - at);
  }
  if (most <= kMaxHeaderBytes) return most;
  return TooLarge("has a directory of over ", kMaxHeaderBytes, " bytes");
}

}  // namespace

// Shows where libzip reads, since it has no call that tells where a member's bytes begin.
class ZipArchive::Traced final : public Bytes {
 public:
  explicit Traced(std::shared_ptr<Bytes> file) : Bytes(file->size()), file(std::move(file)) {}

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    last_offset = offset;
    last_count = count;
    return file->Read(offset, count, out);
  }

  const std::shared_ptr<Bytes> file;
  int64_t last_offset = 0;
  int64_t last_count = 0;
};

bool LooksLikeZip(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

absl::StatusOr<ZipArchive> ZipArchive::Open(const std::shared_ptr<Bytes>& file,
                                            std::shared_ptr<Budget> budget) {
  // libzip's memory for each byte of the directory. The worst case is an extra field, whose 4 bytes
  // become a block of the heap.
  constexpr int64_t kMemoryPerByte = 16;
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t directory_bytes, DirectoryBytes(*file));
  TDREDUCE_RETURN_IF_ERROR(budget->Keep(2048 + kMemoryPerByte * directory_bytes));
  ZipArchive zip;
  zip.file_ = std::make_shared<Traced>(file);
  zip.budget_ = std::move(budget);
  TDREDUCE_ASSIGN_OR_RETURN(zip.archive_, OpenZip(NewZipSource(zip.file_), ZIP_RDONLY));
  const int64_t count = zip_get_num_entries(zip.archive_.get(), 0);
  if (count > kMaxEntries) return TooLarge("has over ", kMaxEntries, " members");
  // Members that overlap could unpack a small file to any size.
  uint64_t unclaimed = file->size();
  for (int64_t index = 0; index < count; ++index) {
    zip_stat_t stat;
    if (zip_stat_index(zip.archive_.get(), index, 0, &stat) != 0) {
      return Invalid("is damaged: ", zip_strerror(zip.archive_.get()));
    }
    if (stat.comp_size > unclaimed) return Invalid("is damaged: its members outgrow the file");
    unclaimed -= stat.comp_size;
    if (!std::string_view(stat.name).ends_with('/')) zip.members_.push_back(stat);
  }
  return zip;
}

absl::StatusOr<std::shared_ptr<Bytes>> ZipArchive::Unpack(const zip_stat_t& member) const {
  if (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE) {
    return Invalid("uses compression method ", member.comp_method, "; expected stored or deflated");
  }
  if (member.size / kMaxExpansion > member.comp_size) {
    return Invalid("is damaged: ", member.comp_size, " bytes cannot unpack to ", member.size);
  }
  return std::make_shared<Member>(archive_, member, budget_);
}

absl::StatusOr<std::shared_ptr<Bytes>> ZipArchive::InPlace(const zip_stat_t& member) const {
  if (member.comp_method != ZIP_CM_STORE || member.size == 0) return Unpack(member);
  const ZipMember opened(zip_fopen_index(archive_.get(), member.index, 0));
  if (char first = 0; opened == nullptr || zip_fread(opened.get(), &first, 1) != 1 ||
                      file_->last_count != 1 || member.size != member.comp_size ||
                      member.size > static_cast<uint64_t>(file_->size() - file_->last_offset)) {
    return Invalid("is damaged: a member is not where the directory says");
  }
  return PartOf(file_->file, file_->last_offset, static_cast<int64_t>(member.size));
}

}  // namespace tdreduce::formats
