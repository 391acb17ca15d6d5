#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "engine/formats/binary/zip_source.h"
#include "engine/formats/budget.h"

namespace tdreduce::formats {

bool LooksLikeZip(std::string_view bytes);

// A zip archive whose members are stored or deflated. Their bytes may outlive it.
class ZipArchive {
 public:
  static absl::StatusOr<ZipArchive> Open(const std::shared_ptr<Bytes>& file,
                                         std::shared_ptr<Budget> budget);

  // The archive's files, without the entries that stand for folders.
  const std::vector<zip_stat_t>& members() const { return members_; }

  // The member's unpacked bytes. Its checksum is verified by the read that reaches their end, or
  // else by Bytes::Verify.
  absl::StatusOr<std::shared_ptr<Bytes>> Unpack(const zip_stat_t& member) const;
  // The same, but a stored member is read straight from its part of the file, and its checksum is
  // not verified.
  absl::StatusOr<std::shared_ptr<Bytes>> InPlace(const zip_stat_t& member) const;

 private:
  class Traced;

  std::shared_ptr<Traced> file_;
  std::shared_ptr<Budget> budget_;
  std::shared_ptr<zip_t> archive_;
  std::vector<zip_stat_t> members_;
};

}  // namespace tdreduce::formats
