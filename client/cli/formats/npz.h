#pragma once

#include <ostream>
#include <string_view>

#include "client/cli/formats/contents.h"

// NumPy's zip archive of .npy files.
namespace tdreduce::cli {

// A flat dict of the wanted members, stored or deflated. With their elements, they are copied into
// `storage` and their checksums verified.
absl::StatusOr<TensorDict> ReadNpz(std::string_view bytes, const KeyFilter& wanted, Detail detail,
                                   Storage& storage);

// Stores the leaves without compression.
absl::Status WriteNpz(std::span<const NamedTensor> leaves, std::ostream& out);

}  // namespace tdreduce::cli
