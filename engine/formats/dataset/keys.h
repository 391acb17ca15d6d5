#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "engine/formats/dataset/shards.h"

// The keys of groups. Dates are int64, and their key type is NumPy's name, such as
// "datetime64[ns]". Text is uint8 with a last dim for its UTF-8, padded with zeros; a format's
// reader may also give code points as uint32. Numbers have no key type.
namespace tdreduce::formats {

// Makes text UTF-8. Reading it then fails where it is not Unicode.
void EncodeKeys(Shard& shard);

// Readies the keys of several files for joining, and returns their key type.
absl::StatusOr<std::string> UniteKeys(std::span<Shard> shards);

// Refuses keys that have more than one for each row.
absl::Status CheckKeyShapes(const Dataset& dataset);

}  // namespace tdreduce::formats
