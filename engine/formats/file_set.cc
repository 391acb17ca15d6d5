#include "engine/formats/file_set.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <thread>

#include "engine/formats/limits.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

// Errors that are about the call, and say nothing of the file.
bool EndsCall(const absl::Status& error) {
  return absl::IsCancelled(error) || absl::IsDeadlineExceeded(error) ||
         absl::IsResourceExhausted(error) || absl::IsUnavailable(error);
}

std::chrono::nanoseconds SinceEpoch(const timespec& time) {
  // The range of 64-bit nanoseconds ends in 2262, and a file may claim any date.
  const int64_t seconds = std::clamp<int64_t>(time.tv_sec, 0, int64_t{1} << 33);
  return std::chrono::seconds(seconds) + std::chrono::nanoseconds(time.tv_nsec);
}

// Files are stamped by a clock that ticks every few milliseconds. A write in the same tick as the
// one before it would go unnoticed, so reading begins after that tick.
void AwaitNextStamp(const timespec& stamp) {
  constexpr std::chrono::milliseconds kLongestTick(10);
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  const auto ahead = SinceEpoch(stamp) - SinceEpoch(now);
  if (ahead.count() >= 0 && ahead <= kLongestTick) std::this_thread::sleep_for(kLongestTick);
}

// Fails unless both describe one unchanged file. ctime counts too, since a writer can set mtime
// back.
absl::Status CompareVersions(const struct stat& before, const struct stat& now) {
  if (now.st_dev != before.st_dev || now.st_ino != before.st_ino) {
    return Invalid("was replaced while it was being read");
  }
  if (now.st_size < before.st_size) return CutShort();
  if (now.st_size > before.st_size || SinceEpoch(now.st_mtim) != SinceEpoch(before.st_mtim) ||
      SinceEpoch(now.st_ctim) != SinceEpoch(before.st_ctim)) {
    return Invalid("was changed while it was being read");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Bytes>> ReadToEnd(const Descriptor& descriptor, Budget& budget) {
  constexpr size_t kMostInMemory = 16 << 20;
  const auto held = std::make_shared<std::string>();
  std::shared_ptr<TemporaryFile> copy;
  std::string block(kBlockBytes, '\0');
  while (const ssize_t count = read(descriptor.get(), block.data(), block.size())) {
    if (count < 0 && errno != EINTR) return SystemError();
    TDREDUCE_RETURN_IF_ERROR(budget.CheckCancelled());
    if (count < 0) continue;
    // A string that grows holds its old and its new block at once.
    if (copy == nullptr) TDREDUCE_RETURN_IF_ERROR(budget.Keep(3 * count));
    held->append(block, 0, count);
    if (copy == nullptr && held->size() > kMostInMemory) {
      TDREDUCE_ASSIGN_OR_RETURN(copy, TemporaryFile::Make());
    }
    if (copy == nullptr) continue;
    TDREDUCE_RETURN_IF_ERROR(budget.KeepOnDisk(std::ssize(*held)));
    TDREDUCE_RETURN_IF_ERROR(copy->Write(copy->size(), *held));
    held->clear();
  }
  return copy != nullptr ? copy : BytesAt(*held, held);
}

}  // namespace

// It is read, not mapped: a mapping would stay resident, and would end the process with SIGBUS if
// the file shrank.
class FileSet::RegularFile final : public Bytes {
 public:
  // Without a path it cannot be opened again, and so keeps its descriptor.
  RegularFile(const FileSet& set, std::string path, Descriptor descriptor,
              const struct stat& status)
      : Bytes(status.st_size),
        file_system_(set.file_system_),
        budget_(set.budget_),
        open_files_(set.open_files_),
        path_(std::move(path)),
        status_(status) {
    Hold(std::move(descriptor));
  }
  ~RegularFile() override { std::erase(*open_files_, this); }

  absl::Status Read(int64_t offset, int64_t count, char* out) override {
    constexpr int64_t kBytesBetweenChecks = 64 << 20;
    for (int64_t done = 0; done < count; done += kBytesBetweenChecks) {
      TDREDUCE_RETURN_IF_ERROR(budget_->CheckCancelled());
      const absl::Status status =
          ReadPart(offset + done, std::min(count - done, kBytesBetweenChecks), out + done);
      if (!status.ok()) return EndsCall(status) ? budget_->Refuse(status) : status;
    }
    return absl::OkStatus();
  }

  // It opens the path again, since the old descriptor would not show that the file was replaced.
  // Shards that were replaced one after another could then pass as a mix of old and new.
  absl::Status Verify() override {
    return path_.empty() ? CheckSame(descriptor_) : Reopen().status();
  }

 private:
  absl::Status ReadPart(int64_t offset, int64_t count, char* out) {
    if (descriptor_.get() < 0) {
      TDREDUCE_ASSIGN_OR_RETURN(Descriptor descriptor, Reopen());
      Hold(std::move(descriptor));
    }
    return file_system_->Read(descriptor_, offset, count, out);
  }

  void Hold(Descriptor descriptor) {
    descriptor_ = std::move(descriptor);
    if (path_.empty()) return;
    if (std::ssize(*open_files_) == kMaxOpenFiles) {
      open_files_->front()->descriptor_ = Descriptor();
      open_files_->erase(open_files_->begin());
    }
    open_files_->push_back(this);
  }

  absl::StatusOr<Descriptor> Reopen() const {
    absl::StatusOr<Descriptor> descriptor = file_system_->Open(path_, FileKind::kFile);
    if (absl::IsNotFound(descriptor.status())) {
      return Invalid("was removed while it was being read");
    }
    if (descriptor.ok()) TDREDUCE_RETURN_IF_ERROR(CheckSame(*descriptor));
    return descriptor;
  }

  absl::Status CheckSame(const Descriptor& descriptor) const {
    TDREDUCE_ASSIGN_OR_RETURN(const struct stat now, file_system_->Stat(descriptor));
    return CompareVersions(status_, now);
  }

  const std::shared_ptr<const FileSystem> file_system_;
  const std::shared_ptr<Budget> budget_;
  const std::shared_ptr<std::vector<RegularFile*>> open_files_;
  const std::string path_;
  const struct stat status_;
  Descriptor descriptor_;
};

FileSet::FileSet(std::shared_ptr<const FileSystem> file_system, Allowance allowance)
    : file_system_(std::move(file_system)),
      budget_(std::make_shared<Budget>(std::move(allowance))),
      open_files_(std::make_shared<std::vector<RegularFile*>>()) {}

absl::Status FileSet::CheckUnchanged() {
  for (const auto& [path, bytes] : files_) {
    const absl::Status status = bytes->Verify();
    if (!status.ok()) return EndsCall(status) ? status : ReadError(path, status, *budget_);
  }
  return absl::OkStatus();
}

absl::Status FileSet::Verify() {
  absl::Status damage;
  for (const auto& [name, bytes] : watched_) {
    if (const absl::Status status = bytes->Verify(); !status.ok()) {
      damage = ReadError(name, status, *budget_);
      break;
    }
  }
  TDREDUCE_RETURN_IF_ERROR(CheckUnchanged());
  return damage;
}

absl::StatusOr<FileKind> FileSet::KindOf(const std::string& path) const {
  if (files_.contains(path)) return FileKind::kFile;
  if (std::ssize(path) > kMaxPathBytes) return TooLarge("has over ", kMaxPathBytes, " bytes");
  TDREDUCE_RETURN_IF_ERROR(budget_->CheckCancelled());
  return file_system_->KindOf(path);
}

absl::StatusOr<std::shared_ptr<Bytes>> FileSet::Open(const std::string& path) {
  if (const auto known = files_.find(path); known != files_.end()) return known->second;
  TDREDUCE_ASSIGN_OR_RETURN(const FileKind kind, KindOf(path));
  if (kind == FileKind::kFolder) return Invalid("is a folder, not a file");
  TDREDUCE_ASSIGN_OR_RETURN(Descriptor descriptor, file_system_->Open(path, kind));
  return Add(path, std::move(descriptor), /*can_reopen=*/kind == FileKind::kFile);
}

absl::StatusOr<std::shared_ptr<Bytes>> FileSet::OpenRegular(const std::string& path) {
  TDREDUCE_ASSIGN_OR_RETURN(const FileKind kind, KindOf(path));
  if (kind != FileKind::kFile) return Invalid("is not a regular file");
  return Open(path);
}

absl::Status FileSet::Adopt(const std::string& name, Descriptor descriptor) {
  return files_.contains(name) ? absl::OkStatus()
                               : Add(name, std::move(descriptor), /*can_reopen=*/false).status();
}

absl::StatusOr<std::shared_ptr<Bytes>> FileSet::Add(const std::string& name, Descriptor descriptor,
                                                    bool can_reopen) {
  constexpr int64_t kFileBytes = 1024;
  // Readers stand on each other, and several may have a block in use at once.
  constexpr int64_t kWorkingBytes = 6 * kBlockBytes;
  if (std::ssize(files_) == kMaxFiles) return TooLarge("there are over ", kMaxFiles, " files");
  TDREDUCE_RETURN_IF_ERROR(
      budget_->Keep(kFileBytes + 4 * std::ssize(name) + (files_.empty() ? kWorkingBytes : 0)));
  TDREDUCE_ASSIGN_OR_RETURN(const struct stat status, file_system_->Stat(descriptor));
  const bool is_regular = S_ISREG(status.st_mode);
  if (can_reopen && !is_regular) return Invalid("was replaced while it was being read");
  std::shared_ptr<Bytes> bytes;
  if (can_reopen || (is_regular && lseek(descriptor.get(), 0, SEEK_CUR) == 0)) {
    AwaitNextStamp(status.st_ctim);
    bytes =
        std::make_shared<RegularFile>(*this, can_reopen ? name : "", std::move(descriptor), status);
  } else {
    TDREDUCE_ASSIGN_OR_RETURN(bytes, ReadToEnd(descriptor, *budget_));
  }
  return files_[name] = bytes;
}

absl::StatusOr<std::vector<FolderEntry>> FileSet::List(const std::string& folder) {
  TDREDUCE_ASSIGN_OR_RETURN(const Descriptor descriptor,
                            file_system_->Open(folder, FileKind::kFolder));
  std::vector<FolderEntry> entries;
  while (true) {
    TDREDUCE_RETURN_IF_ERROR(budget_->CheckCancelled());
    TDREDUCE_ASSIGN_OR_RETURN(std::vector<FolderEntry> more, file_system_->ListSome(descriptor));
    if (more.empty()) break;
    for (FolderEntry& entry : more) {
      if (entry.name == "." || entry.name == "..") continue;
      if (++listed_ > kMaxListedNames) {
        return TooLarge("the folders hold over ", kMaxListedNames, " names");
      }
      // Callers make a path of each.
      TDREDUCE_RETURN_IF_ERROR(
          budget_->Keep(256 + std::ssize(folder) + 2 * std::ssize(entry.name)));
      entries.push_back(std::move(entry));
    }
  }
  std::ranges::sort(entries, {}, &FolderEntry::name);
  return entries;
}

void FileSet::Watch(std::string name, std::shared_ptr<Bytes> bytes) {
  watched_.emplace_back(std::move(name), std::move(bytes));
}

absl::Status ReadError(const std::string& place, const absl::Status& error, Budget& budget) {
  TDREDUCE_RETURN_IF_ERROR(budget.TakeRefusal());
  return Within(place, absl::DataLossError(error.message()));
}

std::string PathIn(const std::string& folder, const std::string& name) {
  return folder.empty() || folder.ends_with('/') ? folder + name : folder + "/" + name;
}

std::string FolderOf(const std::string& path) {
  return path.substr(0, path.rfind('/', path.find_last_not_of('/')) + 1);
}

std::string QuotePath(const std::string& path) {
  constexpr size_t kMostBytes = 64;
  size_t start = path.size() - std::min(path.size(), kMostBytes);
  while (start > 0 && start < path.size() && (path[start] & 0xC0) == 0x80) ++start;
  return (start > 0 ? "..." : "") + Quote(path.substr(start));
}

absl::Status CheckLeadsInside(const std::string& name) {
  if (name.empty() || name.starts_with('/') || ("/" + name + "/").find("/../") != name.npos) {
    return Invalid("names the file ", Quote(name), "; expected a relative path without ..");
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::formats
