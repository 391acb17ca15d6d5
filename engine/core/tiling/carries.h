#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/core/tiling/batch.h"

namespace tdreduce::core {

// The states that one pass carries along the rows of scans, from each tile to the next.
class Carries {
 public:
  void BeginTile() { ++tile_; }
  // Adds the step for part of the rows of `scan`: those of `cells`, from `part.first` on. Returns
  // kNoArray if that is not where the last part of these rows ended, in an earlier tile.
  graph::ArrayId AddPart(graph::ArrayId scan, int64_t all_cells, const Window& cells, ScanStep part,
                         DType dtype, Batch& batch);

  // The most bytes that the scans which AddPart has seen can carry at once.
  int64_t bytes() const;

 private:
  struct Carry {
    // The tile whose part leaves this carry, and where along the rows that part ends.
    int64_t tile = 0;
    int64_t end = 0;
    Buffer buffer;
    std::vector<int64_t> words;  // The states, filled once that part has run.
  };

  int64_t tile_ = 0;
  absl::flat_hash_map<std::pair<graph::ArrayId, Window>, std::shared_ptr<Carry>> unfinished_;
  absl::flat_hash_map<graph::ArrayId, int64_t> bytes_;
};

}  // namespace tdreduce::core
