#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/tiling/pass.h"

namespace tdreduce::core {

// The host memory that a backend needs as scratch for a program, besides its temporaries.
using ScratchOf = std::function<absl::StatusOr<int64_t>(const Program&)>;

// What the largest tile of a pass takes.
struct TileCost {
  // Its inputs, temporaries and outputs. Unlike `memory_bytes` it follows from shapes alone.
  int64_t touched_bytes = 0;
  int64_t memory_bytes = 0;
  double work = 0;
};

// What is learnt by adding a few tiles of a pass to batches that never run.
struct Probe {
  TileCost cost;
  Batch::Load largest_load;  // The first tile's largest load. Its buffer is null if there is none.
  // Each lazy buffer whose first element a tile loads, with that tile.
  std::vector<std::pair<const Buffer*, int64_t>> starts;
  int64_t arrays = 0;  // How many arrays those batches had in all, as a measure of planning time.
  std::string reason;  // If the tiles cannot be as small as was asked: why, to end an error with.
};

// Cuts the pass into its best tiles, or into smaller ones if those would touch more than
// `max_tile_bytes`.
absl::StatusOr<Probe> CutAndProbe(Pass& pass, int64_t max_tile_bytes, const ScratchOf& scratch_of);

}  // namespace tdreduce::core
