#pragma once

#include <cstddef>

#include "engine/cpu/blocks.h"
#include "engine/plan/program.h"

namespace tdreduce::cpu {

// Advances the states of the block's cells over its samples, and writes the result at each,
// densely. The tile and the results are of ScanTypeOf(statistic).
void ScanBlock(const ScanStep& step, const Block& block, std::byte* states, void* results);

TileType ScanTypeOf(const Statistic& statistic);

}  // namespace tdreduce::cpu
