#pragma once

#include "engine/cuda/granularity.h"

// Cuts that bring small inputs to the seams that only large ones would reach.
namespace tdreduce::testing {

// For the conformance suite, on the harness and on a GPU.
inline constexpr gpu::Granularity kInPieces = {
    .round_bytes = 64 << 10, .round_pieces = 3, .band_cells = 500, .piece_blocks = 4};

// A reduction of any size then fits a device of 256 KiB.
inline constexpr gpu::Granularity kSmallRounds = {
    .round_bytes = 16 << 10, .round_pieces = 4, .band_cells = 256, .piece_blocks = 2};

// Even a few thousand elements make many bands, rounds and batches.
inline constexpr gpu::Granularity kFineGranularity = {.round_bytes = 2048,
                                                      .round_pieces = 3,
                                                      .band_cells = 37,
                                                      .piece_blocks = 4,
                                                      .direct_copy_bytes = 512};

}  // namespace tdreduce::testing
