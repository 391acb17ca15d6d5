#pragma once

#include <memory>
#include <ostream>
#include <string_view>

#include "engine/formats/bytes.h"
#include "engine/formats/contents.h"

// Hugging Face's checkpoint format: a length, a JSON header, then the elements of every tensor.
namespace tdreduce::formats {

// Whether `bytes` begin with a plausible header length and a JSON object.
bool LooksLikeSafetensors(std::string_view bytes);

// A flat dict of the wanted tensors. Only the header is read here.
absl::StatusOr<LazyValue> OpenSafetensors(const std::shared_ptr<Bytes>& file,
                                          const KeyFilter& wanted);

absl::StatusOr<Placement> PlaceSafetensors(std::span<const NamedLeaf> leaves,
                                           const Metadata& metadata);
absl::Status WriteSafetensors(std::span<const NamedLeaf> leaves, std::ostream& out);

}  // namespace tdreduce::formats
