#include "engine/graph/schedule/temporaries.h"

#include <algorithm>
#include <iterator>

namespace tdreduce::graph {

int64_t Temporaries::Allocate(int64_t bytes) {
  const auto fit = gap_sizes_.lower_bound({bytes, 0});
  if (fit == gap_sizes_.end()) {
    end_ += bytes;
    peak_ = std::max(peak_, end_);
    return end_ - bytes;
  }
  const auto [size, offset] = *fit;
  RemoveGap(offset, size);
  if (size > bytes) AddGap(offset + bytes, size - bytes);
  return offset;
}

void Temporaries::Free(int64_t offset, int64_t bytes) {
  int64_t end = offset + bytes;
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    const int64_t size = after->second;
    RemoveGap(end, size);
    end += size;
  }
  if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
    if (const auto [before, size] = *std::prev(next); before + size == offset) {
      RemoveGap(before, size);
      offset = before;
    }
  }
  if (end == end_) {
    end_ = offset;
  } else {
    AddGap(offset, end - offset);
  }
}

void Temporaries::AddGap(int64_t offset, int64_t bytes) {
  gaps_.emplace(offset, bytes);
  gap_sizes_.emplace(bytes, offset);
}

void Temporaries::RemoveGap(int64_t offset, int64_t bytes) {
  gaps_.erase(offset);
  gap_sizes_.erase({bytes, offset});
}

}  // namespace tdreduce::graph
