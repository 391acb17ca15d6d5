#pragma once

#include "engine/formats/json/document.h"
#include "engine/formats/reading.h"

namespace tdreduce::formats {

// Objects with the same keys in a list are stacked, and null is NaN. A tensor is bool, int64,
// uint64 or float64: the first that holds all its elements. An integer that float64 would round is
// refused.
absl::StatusOr<LazyValue> ReadJson(JsonDocument& document, const OpenOptions& options);

}  // namespace tdreduce::formats
