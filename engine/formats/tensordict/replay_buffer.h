#pragma once

#include <optional>
#include <string>

#include "engine/formats/tensordict/memmap.h"

// What torchrl's ReplayBuffer.dumps writes. Its storage is saved at full size, however little of
// it has been filled.
namespace tdreduce::formats {

// Reads a TensorDict, a replay buffer, or a buffer's storage or a dict in it. Of a storage only the
// filled rows count. Nothing if the folder is none of these.
absl::StatusOr<std::optional<LazyValue>> OpenTensorDictOrBuffer(const FileTree& tree,
                                                                const std::string& folder);

}  // namespace tdreduce::formats
