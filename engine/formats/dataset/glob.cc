#include "engine/formats/dataset/glob.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

using Paths = std::vector<std::string>;

bool HasGlobWildcard(const std::string& text) { return text.find_first_of("*?[") != text.npos; }

// Empty if the path does not exist or is not a folder.
absl::StatusOr<std::vector<FolderEntry>> EntriesOf(FileSet& files, const std::string& folder) {
  const std::string path = folder.empty() ? "." : folder;
  const absl::StatusOr<FileKind> kind = files.KindOf(path);
  if (kind.ok() ? *kind != FileKind::kFolder : absl::IsNotFound(kind.status())) {
    return std::vector<FolderEntry>();
  }
  absl::StatusOr<std::vector<FolderEntry>> entries = kind.ok() ? files.List(path) : kind.status();
  if (!entries.ok()) return Within(QuotePath(path), entries.status());
  return entries;
}

// What ** matches: `folders` and all folders below them or, if it ends the pattern, the files in
// those.
absl::StatusOr<Paths> FoldersBelow(FileSet& files, Paths folders, bool is_last) {
  Paths leaves;
  for (size_t i = 0; i < folders.size(); ++i) {
    TDREDUCE_ASSIGN_OR_RETURN(const auto entries, EntriesOf(files, folders[i]));
    for (const auto& [name, may_be_folder] : entries) {
      if (name.starts_with('.')) continue;
      std::string path = PathIn(folders[i], name);
      const bool is_folder =
          may_be_folder && files.KindOf(path).value_or(FileKind::kOther) == FileKind::kFolder;
      if (is_folder || is_last) (is_folder ? folders : leaves).push_back(std::move(path));
    }
  }
  return is_last ? leaves : folders;
}

absl::StatusOr<Paths> Matching(FileSet& files, const Paths& folders, const std::string& part) {
  Paths paths;
  for (const std::string& folder : folders) {
    if (!HasGlobWildcard(part)) {
      std::string path = PathIn(folder, part);
      const absl::Status status = files.KindOf(path).status();
      if (absl::IsNotFound(status)) continue;
      if (!status.ok()) return Within(QuotePath(path), status);
      TDREDUCE_RETURN_IF_ERROR(files.budget()->Keep(128 + std::ssize(path)));
      paths.push_back(std::move(path));
      continue;
    }
    TDREDUCE_ASSIGN_OR_RETURN(const auto entries, EntriesOf(files, folder));
    for (const FolderEntry& entry : entries) {
      if (fnmatch(part.c_str(), entry.name.c_str(), FNM_PERIOD | FNM_NOESCAPE) != 0) continue;
      paths.push_back(PathIn(folder, entry.name));
    }
  }
  return paths;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExpandPath(FileSet& files, const std::string& pattern) {
  absl::Status status = files.KindOf(pattern).status();
  if (status.ok()) return Paths{pattern};
  if (!absl::IsNotFound(status) || !HasGlobWildcard(pattern)) return status;
  const Paths parts = absl::StrSplit(pattern, '/', absl::SkipEmpty());
  Paths paths = {pattern.starts_with('/') ? "/" : ""};
  for (const std::string& part : parts) {
    TDREDUCE_ASSIGN_OR_RETURN(paths, part == "**"
                                         ? FoldersBelow(files, paths, &part == &parts.back())
                                         : Matching(files, paths, part));
    std::ranges::sort(paths);
    paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  }
  if (pattern.ends_with('/')) {
    std::erase_if(paths, [&](const std::string& path) {
      return files.KindOf(path).value_or(FileKind::kFolder) != FileKind::kFolder;
    });
  }
  if (paths.empty()) return absl::NotFoundError("No such file, and none matches as a glob");
  return paths;
}

}  // namespace tdreduce::formats
