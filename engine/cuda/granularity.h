#pragma once

#include <cstdint>

namespace tdreduce::gpu {

// How finely work is cut. The first four decide the order of merging, and so the last bit of a
// result: they never follow free memory, load or the model of GPU. Tests shrink them to reach every
// seam with small inputs.
struct Granularity {
  // Input per upload: long enough to hide a launch, short enough to overlap. From 256 to 2^30.
  int64_t round_bytes = int64_t{32} << 20;
  int64_t round_pieces = 4096;
  // Cells whose states are on the device at once.
  int64_t band_cells = int64_t{1} << 18;
  // Blocks that a piece is split for: a few waves on a GPU of 132 processors.
  int64_t piece_blocks = 2048;
  // Pinned ranges this long are copied directly. Shorter ones are gathered in staging like unpinned
  // ones, because each copy costs some microseconds.
  int64_t direct_copy_bytes = int64_t{128} << 10;
  // The most pinned staging, of all slots together. A large run takes 80 MiB or more.
  int64_t staging_bytes = int64_t{512} << 20;
};

}  // namespace tdreduce::gpu
