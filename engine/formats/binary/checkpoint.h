#pragma once

#include <span>
#include <string>

#include "engine/formats/json/view.h"
#include "engine/formats/reading.h"

// A model's tensors in several safetensors files, as one flat dict.
namespace tdreduce::formats {

// Whether it is such as model.safetensors.index.json.
bool IsCheckpointIndex(JsonView index);

// The index names each tensor's file in `folder`. Files without a wanted tensor are not opened.
absl::StatusOr<LazyValue> OpenIndexedCheckpoint(const std::string& folder, JsonView index,
                                                const OpenOptions& options);

// The files must have no key in common. Numbered ones must all be there.
absl::StatusOr<LazyValue> OpenCheckpoint(const std::string& folder,
                                         std::span<const std::string> names,
                                         const OpenOptions& options);

}  // namespace tdreduce::formats
