#include "engine/cuda/tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "engine/cuda/kernels/map.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::gpu {
namespace {

// Joining a block's lanes costs about as much as folding a tile, so a block should get several.
constexpr int64_t kMinTilesPerBlock = 4;
// Fewer samples than this do not repay the merge that another lane costs.
constexpr int64_t kMinSamplesPerLane = 4;
// Addresses this far apart fall on the same bank of shared memory.
constexpr int64_t kBankCycleBytes = 128;
constexpr int64_t kWarpThreads = 32;
// What a lane should get before a cell is cut into parts, which costs another pass over it.
constexpr int64_t kMinPartSamplesPerLane = 64;
constexpr int64_t kMaxPartSamples = int64_t{1} << 29;  // Kernels count them in an int.

int64_t LanesFor(int64_t wanted) {
  const int64_t lanes = std::clamp<int64_t>(wanted, 1, kBlockThreads);
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(lanes)));
}

int64_t InnermostSize(const Runs& runs) { return runs.empty() ? 1 : runs.back().size; }

int64_t UnitBytes(const Runs& across, int64_t tile_width, int64_t element_bytes) {
  return std::gcd(std::gcd(InnermostSize(across), tile_width) * element_bytes, kVectorBytes);
}

bool IsMatrix(const Layout& layout) {
  return layout.kept.size() <= 1 && layout.reduced.size() <= 1;
}

Tiling TileRows(const Layout& layout, int64_t element_bytes) {
  const int64_t tiles_per_row = CeilDiv(layout.samples * element_bytes, kLaneBytes);
  // Four lanes read whole 16-byte units, which lets the padding below avoid bank conflicts.
  int64_t lanes = LanesFor(std::max(std::min<int64_t>(tiles_per_row, 4),  //
                                    tiles_per_row / kMinTilesPerBlock));
  // Where runs are short, a cache line belongs to several cells: keep them in one block.
  lanes = std::min(lanes, LanesFor(InnermostSize(layout.reduced)));
  // Few cells leave threads to spare.
  lanes = std::max(lanes, std::min(kBlockThreads / LanesFor(layout.cells),
                                   LanesFor(layout.samples / kMinSamplesPerLane)));

  Tiling tiling;
  tiling.lanes = lanes;
  tiling.tile_cells = kBlockThreads / lanes;
  tiling.tile_samples = std::min(layout.samples, lanes * kLaneBytes / element_bytes);
  tiling.unit_bytes = UnitBytes(layout.reduced, tiling.tile_samples, element_bytes);
  const int64_t line_bytes = tiling.tile_samples * element_bytes;
  // Odd rows still move 16 bytes at a time if the tile holds them whole, unpadded.
  const bool packs_odd_rows = tiling.tile_samples == layout.samples &&
                              tiling.unit_bytes < kVectorBytes &&
                              tiling.tile_cells * line_bytes % kVectorBytes == 0;
  tiling.contiguous = IsMatrix(layout) && (layout.cells == 1 || packs_odd_rows);
  const int64_t skew = std::clamp<int64_t>(lanes * element_bytes, kVectorBytes, kBankCycleBytes);
  tiling.pitch = tiling.contiguous ? line_bytes : RoundUp(line_bytes, kBankCycleBytes) + skew;
  return tiling;
}

Tiling TileColumns(const Layout& layout, int64_t element_bytes) {
  // A narrow panel that is tall enough to occupy a block gets its own, since it is contiguous.
  const int64_t width = InnermostSize(layout.kept);
  const bool own_block = width * layout.samples >= kMinSamplesPerLane * kBlockThreads;

  Tiling tiling;
  tiling.tile_cells = std::min<int64_t>(own_block ? width : layout.cells, kBlockThreads);
  tiling.lanes = std::min<int64_t>(kBlockThreads / tiling.tile_cells,
                                   CeilDiv(layout.samples, kMinSamplesPerLane));
  tiling.tile_samples = tiling.lanes * kLaneBytes / element_bytes;
  tiling.unit_bytes = UnitBytes(layout.kept, tiling.tile_cells, element_bytes);
  tiling.contiguous = IsMatrix(layout) && tiling.tile_cells == layout.cells;
  tiling.pitch = tiling.tile_cells * element_bytes;
  return tiling;
}

}  // namespace

Tiling ChooseTiling(const Layout& layout, int64_t element_bytes, int64_t max_blocks) {
  Tiling tiling = layout.reduces_innermost() ? TileRows(layout, element_bytes)
                                             : TileColumns(layout, element_bytes);
  tiling.by_rows = layout.reduces_innermost();
  tiling.cell_tiles = CeilDiv(layout.cells, tiling.tile_cells);
  const int64_t tiles = CeilDiv(layout.samples, tiling.tile_samples);
  const int64_t max_parts = std::max<int64_t>(max_blocks / tiling.cell_tiles, 1);
  const int64_t part_tiles = std::max(CeilDiv(tiles, max_parts), kMinTilesPerBlock);
  tiling.part_samples = std::min(part_tiles, tiles) * tiling.tile_samples;
  tiling.parts = CeilDiv(tiles, part_tiles);
  return tiling;
}

int32_t ChooseMergeLanes(int64_t parts) { return LanesFor(parts / kMinSamplesPerLane); }

int64_t NeighbouringCells(const Layout& layout) {
  return layout.reduces_innermost() ? 1 : InnermostSize(layout.kept);
}

ThreadMap ChooseThreadMap(int64_t neighbouring_cells, int64_t wanted_lanes) {
  const int64_t width = LanesFor(neighbouring_cells);
  ThreadMap thread_map;
  thread_map.lanes =
      std::min(LanesFor(wanted_lanes), kBlockThreads / std::min(width, kWarpThreads));
  thread_map.width = std::min<int64_t>(width, thread_map.tile_cells());
  return thread_map;
}

Cut ChooseCut(int64_t cells, int64_t samples, const ThreadMap& thread_map, int64_t max_blocks) {
  Cut cut = {cells, samples, thread_map, CeilDiv(cells, thread_map.tile_cells())};
  const int64_t max_parts = std::max<int64_t>(max_blocks / cut.cell_tiles, 1);
  // Every block may merge the states of all parts, which must not take longer than its own part.
  const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(samples)));
  cut.part_samples = std::min(
      std::max({CeilDiv(samples, max_parts), thread_map.lanes * kMinPartSamplesPerLane, root}),
      kMaxPartSamples);
  cut.parts = std::max<int64_t>(CeilDiv(samples, cut.part_samples), 1);
  return cut;
}

RegisterFile ChooseRegisterFile(int64_t registers) {
  const int64_t element_bytes = registers * int64_t{sizeof(uint64_t)};
  const int64_t elements = kMaxSharedBytes / element_bytes;
  constexpr int64_t kDeepElements = int64_t{kMapDepth} * kBlockThreads;
  if (elements >= kDeepElements) return {kDeepElements * element_bytes};
  const int64_t threads = std::min<int64_t>(elements / kWarpThreads * kWarpThreads, kBlockThreads);
  return {threads * element_bytes, static_cast<int32_t>(threads)};
}

}  // namespace tdreduce::gpu
