#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace tdreduce::graph {

// Lays out a block whose ranges come and go, by best fit.
class Temporaries {
 public:
  int64_t Allocate(int64_t bytes);
  void Free(int64_t offset, int64_t bytes);

  // The size that the block needs.
  int64_t peak_bytes() const { return peak_; }

 private:
  void AddGap(int64_t offset, int64_t bytes);
  void RemoveGap(int64_t offset, int64_t bytes);

  int64_t end_ = 0;  // No gap touches it or another gap.
  int64_t peak_ = 0;
  std::map<int64_t, int64_t> gaps_;                  // Offset to size.
  std::set<std::pair<int64_t, int64_t>> gap_sizes_;  // Size and offset.
};

}  // namespace tdreduce::graph
