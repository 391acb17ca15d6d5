#pragma once

#include <memory>
#include <optional>
#include <ostream>
#include <string_view>

#include "engine/formats/binary/stored_array.h"
#include "engine/formats/reading.h"

// NumPy's file of one array.
namespace tdreduce::formats {

bool LooksLikeNpy(std::string_view bytes);

// Reads versions 1 to 3, and checks the file's size. With `options.as_keys` it also takes text and
// dates, and notes which in `findings.key_type`.
absl::StatusOr<StoredArray> ReadNpyHeader(Bytes& file, const OpenOptions& options);

absl::StatusOr<LazyValue> OpenNpy(const std::shared_ptr<Bytes>& file, const OpenOptions& options);

// The file for `tensor`, whose elements it does not copy. NumPy has no bfloat16 or float8, so those
// are widened to float32, which is exact.
std::shared_ptr<Bytes> AsNpy(const Tensor& tensor);

// These two fail unless there is exactly one leaf. PlaceNpy gives nothing for a dtype that must be
// widened, since the file then does not hold the elements as they are.
absl::StatusOr<std::optional<Placement>> PlaceNpy(std::span<const NamedLeaf> leaves);
absl::Status WriteNpy(std::span<const NamedLeaf> leaves, std::ostream& out);

}  // namespace tdreduce::formats
