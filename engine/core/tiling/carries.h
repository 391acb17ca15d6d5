#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/core/tiling/batch.h"

namespace tdreduce::core {

// The states that one pass carries along the rows of scans, from each tile to the next.
class Carries {
 public:
  // Adds the step for part of the rows of `scan`: those of `cells`, from `part.first` on. Returns
  // kNoArray if that is not where the last part of these rows ended.
  graph::ArrayId AddPart(graph::ArrayId scan, int64_t all_cells, const Window& cells, ScanStep part,
                         DType dtype, Batch& batch);

  // For the scans that AddPart has seen.
  int64_t bytes() const;

 private:
  struct Rows {
    Buffer buffer;
    std::vector<int64_t> words;                  // Allocated when the first part has run.
    absl::flat_hash_map<int64_t, int64_t> ends;  // By the offset of the cells of unfinished rows.
  };

  std::map<graph::ArrayId, Rows> scans_;
};

}  // namespace tdreduce::core
