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

// The files of one call. Each path is opened once, so an input and its mask see one version of it.
// However many there are, at most kMaxOpenFiles hold a descriptor. One thread at a time may use the
// set and the readers that came from it, which may outlive it.
class FileSet {
 public:
  explicit FileSet(std::shared_ptr<const FileSystem> file_system = LocalFileSystem(),
                   Allowance allowance = {});
  FileSet(const FileSet&) = delete;

  // Comes after the last read, whether the call has failed or not: no result counts before this has
  // succeeded, and its error explains any other. It gives DATA_LOSS, with the name, if a file has
  // changed since it was opened, or if one that was read in part fails its checksum.
  absl::Status Verify();

  // The errors of the methods below give the cause; callers add the path.

  absl::StatusOr<FileKind> KindOf(const std::string& path) const;
  // What is not a regular file, such as a pipe, is read to its end here.
  absl::StatusOr<std::shared_ptr<Bytes>> Open(const std::string& path);
  // Makes `name` the path of a file that is already open, such as standard input.
  absl::Status Adopt(const std::string& name, Descriptor descriptor);
  // The names in a folder, in the order of their bytes.
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder);

  // Has Verify check `bytes` too, such as a member of an archive.
  void Watch(std::string name, std::shared_ptr<Bytes> bytes);

  const std::shared_ptr<Budget>& budget() const { return budget_; }

 private:
  class Descriptors;
  class RegularFile;

  absl::StatusOr<std::shared_ptr<Bytes>> Add(const std::string& name, Descriptor descriptor,
                                             bool can_reopen);

  const std::shared_ptr<const FileSystem> file_system_;
  const std::shared_ptr<Budget> budget_;
  const std::shared_ptr<Descriptors> descriptors_;
  std::map<std::string, std::shared_ptr<Bytes>> files_;
  std::vector<std::pair<std::string, std::shared_ptr<Bytes>>> watched_;
  int64_t listed_ = 0;
};

}  // namespace tdreduce::formats
