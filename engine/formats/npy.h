#pragma once

#include <memory>
#include <string_view>

#include "engine/formats/stored_array.h"

// NumPy's file of one array.
namespace tdreduce::cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads versions 1 to 3, and checks the file's size.
absl::StatusOr<StoredArray> ReadNpyHeader(Bytes& file);

// The file for `tensor`, whose elements it does not copy. NumPy has no bfloat16, so that is widened
// to float32, which is exact.
std::shared_ptr<Bytes> AsNpy(const Tensor& tensor);

}  // namespace tdreduce::cli
