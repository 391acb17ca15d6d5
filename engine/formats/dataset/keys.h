#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "engine/formats/dataset/shards.h"

// The keys of groups. Dates are int64, and their key type is NumPy's name, such as
// "datetime64[ns]". Text is uint8 with a last dim for its UTF-8, padded with zeros; a format's
// reader may also give code points as uint32. Numbers have no key type.
namespace tdreduce::formats {

// If the shard holds text, makes its reader give rows of UTF-8. A read then fails on a key that is
// not valid Unicode.
void EncodeKeys(Shard& shard);

// Checks that all files have one type of key, which it returns, and pads their texts to one width
// so that they can be joined.
absl::StatusOr<std::string> UniteKeys(std::span<Shard> shards);

// Fails unless there is exactly one key for each row.
absl::Status CheckKeyShapes(const Dataset& dataset);

}  // namespace tdreduce::formats
