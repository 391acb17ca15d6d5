#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "engine/core/context.h"
#include "tdreduce/reduction.h"

// What every Host says of a call that does not fit in its memory.
namespace tdreduce::core {

// Fails unless `more_bytes` fit beside `held_bytes`.
absl::Status CheckMemory(int64_t held_bytes, int64_t more_bytes, int64_t limit);

// The same for a whole call. The error names its largest result.
absl::Status CheckEstimate(int64_t held_bytes, const Estimate& estimate, int64_t limit);

// Names the largest tensor of the results, as the start of an error. Empty if there is none.
std::string DescribeLargest(std::span<const Result> results);

// Whichever allocation of a stream was the one to fail, what it holds for quantiles is the likely
// cause. Any other status is returned as it is.
absl::Status BlameQuantiles(const absl::Status& status, int64_t held_bytes);

}  // namespace tdreduce::core
