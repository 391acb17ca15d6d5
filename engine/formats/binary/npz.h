#pragma once

#include <memory>
#include <ostream>
#include <string_view>

#include "engine/formats/bytes.h"
#include "engine/formats/contents.h"

// NumPy's zip archive of .npy files.
namespace tdreduce::formats {

bool LooksLikeNpz(std::string_view bytes);

// A flat dict of the wanted members, stored or deflated. Only their headers are unpacked here. A
// member's checksum is verified when its last element is read.
absl::StatusOr<LazyValue> OpenNpz(const std::shared_ptr<Bytes>& file, const KeyFilter& wanted);

// Stores the leaves without compression. `out` must be seekable.
absl::Status WriteNpz(std::span<const NamedLeaf> leaves, std::ostream& out);

}  // namespace tdreduce::formats
