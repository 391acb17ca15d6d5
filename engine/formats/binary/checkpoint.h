#pragma once

#include <span>
#include <string>

#include "engine/formats/json/view.h"
#include "engine/formats/reading.h"

// A model's tensors in several safetensors files, as one flat dict.
namespace tdreduce::formats {

// Whether the JSON is an index such as model.safetensors.index.json, whose "weight_map" gives the
// file of each tensor.
bool IsCheckpointIndex(JsonView index);

// The index names each tensor's file in `folder`. Files without a wanted tensor are not opened.
absl::StatusOr<LazyValue> OpenIndexedCheckpoint(const std::string& folder, JsonView index,
                                                const OpenOptions& options);

// For the files `names` of `folder`, without an index. They must have no key in common, and
// numbered ones such as model-00001-of-00004.safetensors must all be there.
absl::StatusOr<LazyValue> OpenCheckpoint(const std::string& folder,
                                         std::span<const std::string> names,
                                         const OpenOptions& options);

}  // namespace tdreduce::formats
