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

// Reads versions 1 to 3, and checks the file's size. Keys leave their type in the findings.
absl::StatusOr<StoredArray> ReadNpyHeader(Bytes& file, const OpenOptions& options);

absl::StatusOr<LazyValue> OpenNpy(const std::shared_ptr<Bytes>& file, const OpenOptions& options);

// The file for `tensor`, whose elements it does not copy. NumPy has no bfloat16 or float8, so those
// are widened to float32, which is exact.
std::shared_ptr<Bytes> AsNpy(const Tensor& tensor);

// These two fail unless there is exactly one leaf. There is no placement if it must be widened.
absl::StatusOr<std::optional<Placement>> PlaceNpy(std::span<const NamedLeaf> leaves);
absl::Status WriteNpy(std::span<const NamedLeaf> leaves, std::ostream& out);

}  // namespace tdreduce::formats
