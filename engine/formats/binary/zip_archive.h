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

  // Without the folders.
  const std::vector<zip_stat_t>& members() const { return members_; }

  // The checksum is verified by the read that reaches the end, or else by Verify.
  absl::StatusOr<std::shared_ptr<Bytes>> Unpack(const zip_stat_t& member) const;
  // The same, but a stored member is just its part of the file, whatever its checksum.
  absl::StatusOr<std::shared_ptr<Bytes>> InPlace(const zip_stat_t& member) const;

 private:
  class Traced;

  std::shared_ptr<Traced> file_;
  std::shared_ptr<Budget> budget_;
  std::shared_ptr<zip_t> archive_;
  std::vector<zip_stat_t> members_;
};

}  // namespace tdreduce::formats
