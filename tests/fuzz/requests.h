#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/core/request.h"
#include "engine/core/tiling/tiling.h"
#include "tests/fuzz/composer.h"

// Whole requests, which are mostly valid.
namespace tdreduce::fuzz {

core::ReduceRequest ComposeReduce(Composer& composer);
core::ReduceRequest ComposeSegmentReduce(Composer& composer);
core::ScatterRequest ComposeScatter(Composer& composer);

// Requests for the partials of pieces that follow each other along `dim`.
std::vector<core::ReduceRequest> ComposePieces(int dim, bool segments, Composer& composer);
// Mostly the keys and dtypes of `model`, with another size along `dim`.
Value Resized(const Value& model, size_t dim, int64_t size, Composer& composer);

// Mostly so small that even tiny tensors are cut.
core::Tiling ComposeTiling(Composer& composer);

// Inputs for a Composer to start from.
std::vector<std::string> ComposerSeeds(size_t count);

}  // namespace tdreduce::fuzz
