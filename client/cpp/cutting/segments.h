#pragma once

#include <memory>
#include <optional>
#include <span>

#include "client/cpp/cutting/assembly.h"

// Jobs of SegmentReduce. Their results are cut into tasks, if need be between segments too. The
// rows of a task's segments go in as many calls as they fill, whose partials are merged.
namespace tdreduce {
inline namespace sdk {

// The number of segments, after a look at every element of the index. What is wrong with anything
// but those elements is left for the server to say.
absl::StatusOr<int64_t> CountSegments(TensorReader& index, std::optional<int64_t> num_segments,
                                      bool masked);

// Under a mask, CountSegments lets any element pass. This refuses one that names no segment in a
// row that some job keeps, since the server sees few rows at a time, and may not see that one.
absl::Status CheckKeptRows(TensorReader& index, int64_t segments, std::span<const JobGroup> groups);

absl::Status RunSegments(const Rpcs& rpcs, const Budget& budget, const JobGroup& group,
                         TensorReader& index, Assembly& assembly);

}  // namespace sdk
}  // namespace tdreduce
