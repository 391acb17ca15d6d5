#pragma once

#include "engine/cpu/kernels/kernel.h"

namespace tdreduce::cpu {

// A kernel for tiles of TileType::kStored without weights, or null.
const Kernel* NarrowKernel(const Statistic& statistic, DType dtype);

}  // namespace tdreduce::cpu
