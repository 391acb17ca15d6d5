#include "server/volume/data_root.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "engine/support/status.h"

// The kernel is only ever given one name and the descriptor of a folder inside the root, and never
// follows a link or "..". So a path that changes meanwhile cannot lead outside either. openat2's
// RESOLVE_BENEATH would refuse absolute links that stay inside, and sandboxes often lack it.
namespace tdreduce::server {
namespace {

using formats::Descriptor;
using formats::FileKind;
using formats::SystemError;
using Names = std::vector<std::string>;

constexpr int kMaxLinks = 40;  // As in Linux.
// Each folder on the way holds a descriptor.
constexpr size_t kMaxFolders = 64;

Names NamesIn(const std::string& path) {
  Names names = absl::StrSplit(path, '/');
  std::erase_if(names, [](const std::string& name) { return name.empty() || name == "."; });
  return names;
}

absl::Status LeavesRoot() { return Invalid("leads outside the server's data root"); }

FileKind KindIn(const struct stat& status) {
  if (S_ISREG(status.st_mode)) return FileKind::kFile;
  return S_ISDIR(status.st_mode) ? FileKind::kFolder : FileKind::kOther;
}

struct Root {
  Descriptor folder;
  Names real_path;   // From the top, with no link in it.
  Names given_path;  // From the top, as the operator spelled it.
};

// Follows one path from the root.
class PathWalk {
 public:
  explicit PathWalk(const Root& root) : root_(root) {}

  absl::Status Follow(const std::string& path) {
    if (path.find('\0') != std::string::npos) return Invalid("has a NUL character");
    if (path.starts_with('/')) {
      return Invalid("is absolute; expected a path relative to the server's data root");
    }
    return FollowNames(NamesIn(path), /*of_link=*/false);
  }

  FileKind kind() const { return kind_; }

  // What the walk has found may be replaced by now, so it is checked again once it is open.
  absl::StatusOr<Descriptor> Open() const {
    const auto not_regular = [] { return Invalid("is not a regular file"); };
    if (kind_ == FileKind::kOther) return not_regular();
    Descriptor opened(openat(folder(), kind_ == FileKind::kFile ? name_.c_str() : ".",
                             O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
    struct stat status {};
    if (opened.get() < 0 || fstat(opened.get(), &status) != 0) return SystemError();
    if (KindIn(status) != kind_) return not_regular();
    return opened;
  }

 private:
  int folder() const { return (folders_.empty() ? root_.folder : folders_.back()).get(); }

  // Only a link may pass above the root, and it must come back by itself: a caller who could do so
  // would learn the root's path by guessing.
  absl::Status FollowNames(std::span<const std::string> names, bool of_link) {
    for (const std::string& name : names) {
      if (kind_ != FileKind::kFolder) return absl::NotFoundError("Not a directory");
      if (name == ".." && !folders_.empty()) {
        folders_.pop_back();
      } else if (name == "..") {
        if (!of_link) return LeavesRoot();
        levels_above_ = std::min(levels_above_ + 1, root_.real_path.size());
      } else if (levels_above_ > 0) {
        if (name != root_.real_path[root_.real_path.size() - levels_above_--]) return LeavesRoot();
      } else {
        TDREDUCE_RETURN_IF_ERROR(Enter(name));
      }
    }
    return levels_above_ == 0 ? absl::OkStatus() : LeavesRoot();
  }

  absl::Status Enter(const std::string& name) {
    Descriptor entry(openat(folder(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    struct stat status {};
    if (entry.get() < 0 || fstat(entry.get(), &status) != 0) return SystemError();
    if (S_ISLNK(status.st_mode)) return FollowLink(entry);
    kind_ = KindIn(status);
    name_ = name;
    if (kind_ != FileKind::kFolder) return absl::OkStatus();
    if (folders_.size() == kMaxFolders) {
      return TooLarge("lies deeper than the limit of ", kMaxFolders, " folders");
    }
    folders_.push_back(std::move(entry));
    return absl::OkStatus();
  }

  absl::Status FollowLink(const Descriptor& link) {
    if (++links_ > kMaxLinks) return Invalid("leads through over ", kMaxLinks, " symbolic links");
    std::string target(PATH_MAX, '\0');
    const ssize_t length = readlinkat(link.get(), "", target.data(), target.size());
    if (length < 0) return SystemError();
    target.resize(length);
    Names names = NamesIn(target);
    if (target.starts_with('/')) {
      folders_.clear();
      const auto [given, rest] = std::ranges::mismatch(root_.given_path, names);
      if (given == root_.given_path.end()) {
        names.erase(names.begin(), rest);
      } else {
        levels_above_ = root_.real_path.size();
      }
    }
    return FollowNames(names, /*of_link=*/true);
  }

  const Root& root_;
  std::vector<Descriptor> folders_;  // Below the root.
  size_t levels_above_ = 0;          // Above the root nothing is opened, only compared.
  FileKind kind_ = FileKind::kFolder;
  std::string name_;  // What the walk has found in the last folder, unless it is that folder.
  int links_ = 0;
};

class DataRoot final : public formats::FileSystem {
 public:
  explicit DataRoot(Root root) : root_(std::move(root)) {}

  absl::StatusOr<FileKind> KindOf(const std::string& path) const override {
    PathWalk walk(root_);
    TDREDUCE_RETURN_IF_ERROR(walk.Follow(path));
    return walk.kind();
  }

  absl::StatusOr<Descriptor> Open(const std::string& path, FileKind /*expected*/) const override {
    PathWalk walk(root_);
    TDREDUCE_RETURN_IF_ERROR(walk.Follow(path));
    return walk.Open();
  }

 private:
  const Root root_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const formats::FileSystem>> OpenDataRoot(const std::string& folder) {
  Descriptor opened(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (opened.get() < 0) return SystemError();
  std::error_code error;
  const std::filesystem::path given = std::filesystem::absolute(folder, error);
  const std::filesystem::path real = std::filesystem::canonical(given, error);
  if (error) return Invalid(error.message());
  return std::make_shared<DataRoot>(Root{std::move(opened), NamesIn(real), NamesIn(given)});
}

}  // namespace tdreduce::server
