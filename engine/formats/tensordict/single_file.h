#pragma once

#include <memory>

#include "engine/formats/binary/safetensors.h"
#include "engine/formats/reading.h"

// TensorDicts whose tensors lie in one file.
namespace tdreduce::formats {

// TensorDict.consolidate writes the elements, then JSON, then its length.
bool LooksLikeConsolidated(Bytes& file);
absl::StatusOr<LazyValue> OpenConsolidated(const std::shared_ptr<Bytes>& file,
                                           const OpenOptions& options);

// tensordict.to_safetensors keeps the nesting, batch sizes and dim names under this key of the
// metadata.
inline constexpr char kTensorDictMetadataKey[] = "tensordict";
absl::StatusOr<LazyValue> OpenBatchedSafetensors(const std::shared_ptr<Bytes>& file,
                                                 const SafetensorsHeader& header,
                                                 const OpenOptions& options);

}  // namespace tdreduce::formats
