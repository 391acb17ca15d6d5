#pragma once

#include <ostream>

#include "engine/formats/binary/zip_archive.h"
#include "engine/formats/reading.h"

// NumPy's zip archive of .npy files.
namespace tdreduce::formats {

// A flat dict of the wanted members. Only their headers are unpacked here.
absl::StatusOr<LazyValue> OpenNpz(const ZipArchive& archive, const OpenOptions& options);

// Stores the leaves without compression. `out` must be seekable.
absl::Status WriteNpz(std::span<const NamedLeaf> leaves, std::ostream& out);

}  // namespace tdreduce::formats
