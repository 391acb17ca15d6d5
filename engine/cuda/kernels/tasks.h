#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/stats/statistic.h"
#include "tdreduce/dtype.h"

// The tables that the host writes and the kernels read. Every pointer is to device memory.
namespace tdreduce::gpu {

inline constexpr int kBlockThreads = 128;
// The widest load. Tiles and pieces start at multiples of it.
inline constexpr int kVectorBytes = 16;
// What one thread folds from one tile.
inline constexpr int kLaneBytes = 128;
// The extra vector per thread is room to keep lines on different shared-memory banks.
inline constexpr int kTileBytes = kBlockThreads * (kLaneBytes + kVectorBytes);
// What a block can have on any GPU.
inline constexpr int kMaxSharedBytes = 48 << 10;
// The most statistics that share one read of memory, if their states fit beside the tile.
inline constexpr int kMaxFused = 4;

// Runs, as in Layout.
struct Indexer {
  struct Run {
    int64_t size = 1;
    int64_t stride = 1;
  };
  const Run* inner = nullptr;  // All runs but the outermost, innermost first.
  int32_t inner_count = 0;
  int64_t outer_stride = 0;
};

// A mask or weights, as in Broadcast.
struct Factor {
  const std::byte* data = nullptr;
  DType dtype = DType::kBool;
  Indexer runs;
  double scale = 1;

  constexpr bool present() const { return data != nullptr; }
};

// A source, or a piece of one.
struct Elements {
  const std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  Factor mask;
  Factor weights;

  constexpr bool filtered() const { return mask.present() || weights.present(); }
};

// Where results go.
struct Output {
  Finish finish;
  DType dtype = DType::kFloat32;
  std::byte* data = nullptr;
};

// How blocks share a piece. Each takes `tile_cells` cells and one part of their samples, and walks
// through that part a tile at a time.
struct Tiling {
  int32_t lanes = 1;  // Threads per cell.
  int32_t tile_cells = 1;
  int32_t tile_samples = 1;
  int32_t part_samples = 1;  // A multiple of `tile_samples`.
  int32_t parts = 1;
  int32_t cell_tiles = 1;
  int32_t pitch = 0;        // Bytes between the lines of a tile in shared memory.
  int32_t unit_bytes = 1;   // The widest load that stays aligned and within one run.
  bool contiguous = false;  // Each tile is one aligned range of memory, whatever `unit_bytes` is.
  bool by_rows = false;     // The innermost run is reduced.
};

// Folds one piece of a source into one state per statistic, part and cell. A piece has at most 2^30
// elements, so indices within it divide at 32-bit speed; everything that spans pieces is 64-bit.
struct FoldTask {
  struct Target {
    Statistic statistic;
    std::byte* states = nullptr;  // [part][cell]
    int32_t shared_offset = 0;    // Where in shared memory the block's running states are.
  };

  int32_t first_block = 0;
  int32_t element_bytes = 4;
  int32_t cells = 1;
  int32_t samples = 1;
  int32_t target_count = 0;
  int64_t first_sample = 0;  // Within the step.
  Elements elements;
  Indexer kept;
  Indexer reduced;
  Tiling tiling;
  Target targets[kMaxFused];
};

// Merges the parts of one statistic, then either finalizes each cell or carries its state over.
struct MergeTask {
  int32_t first_block = 0;
  int32_t cells = 1;
  int32_t parts = 0;
  int32_t lanes = 1;  // Threads per cell: a power of two.
  Statistic statistic;
  const std::byte* states = nullptr;    // [part][cell]
  const std::byte* carry_in = nullptr;  // The states of earlier samples, if there were any.
  std::byte* carry_out = nullptr;       // Set if more samples follow; there are no outputs then.
  const Output* outputs = nullptr;
  int32_t output_count = 0;
};

}  // namespace tdreduce::gpu
