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
// `narrow` says that neither the elements nor the results have more bits than a float.
void ScanBlock(const ScanStep& step, bool narrow, const Block& block,
               std::span<const std::byte> destination, std::byte* states, void* results);

}  // namespace tdreduce::cpu
