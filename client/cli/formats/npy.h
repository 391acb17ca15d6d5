#pragma once

#include <ostream>
#include <string_view>

#include "client/cli/formats/contents.h"

// NumPy's file of one array.
namespace tdreduce::cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads versions 1 to 3. The tensor points into `bytes` unless it is big-endian, in Fortran order
// or misaligned, and then into `storage`.
absl::StatusOr<Tensor> ReadNpy(std::string_view bytes, Storage& storage);

// The dtype and shape of a file of `size` bytes, from as much of its start as holds the header.
absl::StatusOr<Tensor> ReadNpyLayout(std::string_view start, int64_t size);

// NumPy has no bfloat16, so that is widened to float32, which is exact.
void WriteNpy(const Tensor& tensor, std::ostream& out);

}  // namespace tdreduce::cli
