#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/formats/budget.h"
#include "engine/formats/bytes.h"
#include "engine/formats/file_system.h"

namespace tdreduce::formats {

// The path under which the CLI adopts standard input, and by which messages name it.
inline constexpr char kStandardInput[] = "standard input";

// The files of one call. Each path is opened once, so an input and its mask see one version of it.
// However many there are, at most kMaxOpenFiles hold a descriptor. One thread at a time may use the
// set and the readers that came from it, which may outlive it.
class FileSet {
 public:
  explicit FileSet(std::shared_ptr<const FileSystem> file_system = LocalFileSystem(),
                   Allowance allowance = {});
  FileSet(const FileSet&) = delete;

  // DATA_LOSS, with its path, if a file has changed since it was opened. That can be the cause of
  // any other error, so it is worth asking after a failure too.
  absl::Status CheckUnchanged();
  // No result counts before this has succeeded. It also reads to the end of whatever has a checksum
  // and was read in part.
  absl::Status Verify();

  // The errors of the methods below give the cause; callers add the path.

  absl::StatusOr<FileKind> KindOf(const std::string& path) const;
  // What is not a regular file, such as a pipe, is read to its end here.
  absl::StatusOr<std::shared_ptr<Bytes>> Open(const std::string& path);
  // For a path that the caller has not named, where a pipe would wait for ever.
  absl::StatusOr<std::shared_ptr<Bytes>> OpenRegular(const std::string& path);
  // Makes `name` the path of a file that is already open, such as standard input.
  absl::Status Adopt(const std::string& name, Descriptor descriptor);
  // The names in a folder, in the order of their bytes.
  absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder);

  // Has Verify check `bytes` too, such as a member of an archive.
  void Watch(std::string name, std::shared_ptr<Bytes> bytes);

  const std::shared_ptr<Budget>& budget() const { return budget_; }

 private:
  class RegularFile;

  absl::StatusOr<std::shared_ptr<Bytes>> Add(const std::string& name, Descriptor descriptor,
                                             bool can_reopen);

  const std::shared_ptr<const FileSystem> file_system_;
  const std::shared_ptr<Budget> budget_;
  const std::shared_ptr<std::vector<RegularFile*>> open_files_;  // The oldest first.
  std::map<std::string, std::shared_ptr<Bytes>> files_;
  std::vector<std::pair<std::string, std::shared_ptr<Bytes>>> watched_;
  int64_t listed_ = 0;
};

// The error of a read as callers get it: the budget's refusal, or else DATA_LOSS at `place`.
absl::Status ReadError(const std::string& place, const absl::Status& error, Budget& budget);

// The empty folder is the one that relative paths begin at.
std::string PathIn(const std::string& folder, const std::string& name);
// The path without its last name. It is empty or ends in a slash.
std::string FolderOf(const std::string& path);
// As Quote, but a long path loses its start.
std::string QuotePath(const std::string& path);
// For a path that a file gives, which must not lead out of that file's folder.
absl::Status CheckLeadsInside(const std::string& name);

}  // namespace tdreduce::formats
