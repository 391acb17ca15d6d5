#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "tdreduce/partial.h"

namespace tdreduce {

// The states of pieces that follow each other along `dim`. The partials are of the current version,
// and are not trusted in any other way. The result does not refer to them.
// `reductions`, if given, repeats theirs to add fill values.
absl::StatusOr<Accumulator> MergePartials(std::span<const Partial> partials, int64_t dim,
                                          AccumulatorHost& host,
                                          std::vector<Reduction> reductions = {});

}  // namespace tdreduce
