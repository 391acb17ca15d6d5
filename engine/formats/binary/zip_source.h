#pragma once

#include <zip.h>

#include <memory>
#include <ostream>

#include "engine/formats/bytes.h"

namespace tdreduce::formats {

// A source of libzip's that reads `bytes`. If there is `out`, which must be seekable, an archive
// opened on the source is written there. Null if memory is out.
zip_source_t* NewZipSource(std::shared_ptr<Bytes> bytes, std::ostream* out = nullptr);

struct ZipRelease {
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* member) const { zip_fclose(member); }
  void operator()(zip_source_t* source) const { zip_source_free(source); }
};
using Zip = std::unique_ptr<zip_t, ZipRelease>;
using ZipMember = std::unique_ptr<zip_file_t, ZipRelease>;

// Opens an archive on a source from NewZipSource, which it owns from then on, even if it fails.
absl::StatusOr<Zip> OpenZip(zip_source_t* created, int flags);

}  // namespace tdreduce::formats
