#pragma once

#include <sys/eventfd.h>

#include <map>
#include <set>
#include <string>

#include "engine/formats/file_set.h"

namespace tdreduce::formats {

using FileMap = std::map<std::string, std::string>;  // Contents by path.

// Files that are only in memory, so that no path in a damaged file reaches those of the machine.
// Their folders follow from their paths.
class MemoryFiles final : public FileSystem {
 public:
  explicit MemoryFiles(FileMap files = {}) : files_(std::move(files)) {}

  absl::StatusOr<FileKind> KindOf(const std::string& path) const override {
    if (files_.contains(path)) return FileKind::kFile;
    const auto inside = files_.lower_bound(Prefix(path));
    if (inside != files_.end() && inside->first.starts_with(Prefix(path))) return FileKind::kFolder;
    return absl::NotFoundError("no such file");
  }

  absl::StatusOr<Descriptor> Open(const std::string& path, FileKind /*expected*/) const override {
    if (absl::Status status = KindOf(path).status(); !status.ok()) return status;
    Descriptor descriptor(eventfd(0, EFD_CLOEXEC));  // Only its number is used.
    paths_[descriptor.get()] = path;
    return descriptor;
  }

  absl::StatusOr<struct stat> Stat(const Descriptor& file) const override {
    struct stat status {};
    status.st_mode = S_IFREG;
    status.st_size = std::ssize(files_.at(paths_.at(file.get())));
    return status;
  }

  absl::Status Read(const Descriptor& file, int64_t offset, int64_t count,
                    char* out) const override {
    const std::string& bytes = files_.at(paths_.at(file.get()));
    if (offset < 0 || offset + count > std::ssize(bytes)) std::abort();
    bytes.copy(out, count, offset);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<FolderEntry>> ListSome(const Descriptor& folder) const override {
    std::vector<FolderEntry> entries;
    const auto unlisted = paths_.extract(folder.get());
    if (unlisted.empty()) return entries;
    const std::string prefix = Prefix(unlisted.mapped());
    std::set<std::string> names;
    for (const auto& [path, bytes] : files_) {
      if (!path.starts_with(prefix)) continue;
      const size_t end = path.find('/', prefix.size());
      const std::string name = path.substr(prefix.size(), end - prefix.size());
      if (!name.empty() && names.insert(name).second) entries.push_back({name, end != path.npos});
    }
    return entries;
  }

 private:
  static std::string Prefix(const std::string& folder) {
    return folder == "." ? "" : PathIn(folder, "");
  }

  const FileMap files_;
  mutable std::map<int, std::string> paths_;
};

}  // namespace tdreduce::formats
