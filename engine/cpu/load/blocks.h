#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "engine/cpu/load/tile_loader.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

// Reads sources for steps that need each element by itself, not only a state that it went into.
namespace tdreduce::cpu {

// Some samples of some cells, as one tile.
struct Block {
  Range cells;
  Range samples;
  bool row_per_cell = false;  // Otherwise the tile has a row per sample.
  Window window;
  Tile tile;
};

struct BlockFormat {
  TileType type = TileType::kDouble;
  bool skip_nan = false;
  bool row_per_cell = false;
  int64_t max_width = kTileElements;
  bool backward = false;  // A cell's last block comes first. Its samples must form one run.
};

// Reads a source block by block. One thread's scratch: it is large.
class BlockReader {
 public:
  // Calls `use` for blocks that cover the ranges, until `cancellation` fires. A cell's samples come
  // in order, and all in one block if they form one run and fit: in `max_width` with a row per
  // cell, or else in kTileElements / max_width.
  void ForEachBlock(const Stage& stage, const StepSource& source, Range cells, Range samples,
                    const BlockFormat& format, const Cancellation& cancellation,
                    absl::FunctionRef<void(const Block&)> use);

  // Writes results, `pitch` apart from row to row, at the offsets that the window's elements have.
  // They are doubles or int64s, as `type` says.
  void Write(const Window& window, const void* results, int64_t pitch, TileType type, DType dtype,
             std::byte* output);

 private:
  Window WindowOf(const Runs& outer, Range rows, const Runs& inner, Range columns);

  TileLoader loader_;
  std::array<int64_t, kTileElements> outer_offsets_;
  std::array<int64_t, kTileElements> inner_offsets_;
  alignas(64) std::byte narrowed_[kTileElements * 8];
};

}  // namespace tdreduce::cpu
