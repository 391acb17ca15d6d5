#pragma once

#include <cstddef>
#include <span>

#include "engine/cpu/load/blocks.h"
#include "engine/plan/program.h"

namespace tdreduce::cpu {

// The type of a scan's tiles and results.
TileType ScanTypeOf(const Statistic& statistic);

// Advances the states of the block's cells over its samples, and writes the result at each,
// densely. kMaxLanes more results may be overwritten. `destination` is only prefetched.
// `narrow` says that neither the elements nor the results have more bits than a float. `resets`, if
// the step has any, is a plane of the tile that is 1 at each and otherwise 0.
void ScanBlock(const ScanStep& step, bool narrow, const Block& block, const double* resets,
               std::span<const std::byte> destination, std::byte* states, void* results);

// Takes `count` states past the samples whose own states are `next`. `resets`, unless it is null,
// says for each whether the scan starts over among those.
void ContinueStates(const ScanStep& step, std::byte* states, const std::byte* next,
                    const bool* resets, int64_t count);

}  // namespace tdreduce::cpu
