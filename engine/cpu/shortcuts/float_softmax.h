#pragma once

#include "engine/cpu/kernels/softmax_kernel.h"
#include "engine/cpu/simd/tile_results.h"

namespace tdreduce::cpu {

// SoftmaxOfTile's commonest case in fewer passes: a float tile without weights, at least kMaxLanes
// wide, for results that are not precise, in any float dtype. Nothing past the end of a row is
// read, and a single row may exceed kTileElements. `scratch` is 64-byte aligned, and has room for
// as many doubles as a full tile or that row has elements.
void SoftmaxOfFloats(const Tile& tile, const SoftmaxOptions& options, const TileResults& results,
                     double* scratch);

// Merges each row of a float tile without weights into its state, as accurately as results of
// `dtype` need. A cell with nothing but -inf ends with a total of 0.
void FoldFloatRows(const Tile& tile, DType dtype, LogSumExp::State* states);

}  // namespace tdreduce::cpu
