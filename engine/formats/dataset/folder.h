#pragma once

#include "engine/formats/reading.h"

namespace tdreduce::formats {

// As Open, for the folder `options.path`: a saved TensorDict, a replay buffer or a model, also as
// the Hugging Face cache keeps it. Any other folder is refused, with a glob for its files.
absl::StatusOr<LazyValue> OpenFolder(const OpenOptions& options);

}  // namespace tdreduce::formats
