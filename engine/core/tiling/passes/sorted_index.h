#pragma once

#include <cstdint>
#include <vector>

#include "engine/core/tiling/window.h"
#include "engine/graph/dataflow/dataflow.h"
#include "engine/plan/lazy_elements.h"
#include "engine/support/arithmetic.h"
#include "engine/tensor/element.h"

namespace tdreduce::core {

// Whether an index that is sorted shows, by its two end values or by its fences, that none of the
// rows is in a range of segments.
inline bool SortedIndexMisses(const graph::Array& index, const Window& rows,
                              const Window& segments) {
  const int64_t last = rows.At(rows.elements() - 1);
  int64_t least = 0;
  int64_t most = INT64_MAX;
  if (index.data != nullptr) {
    least = LoadElement<int64_t>(index.dtype, index.data, rows.offset());
    most = LoadElement<int64_t>(index.dtype, index.data, last);
  } else if (index.lazy != nullptr && index.lazy->index) {
    const std::vector<int64_t>& fences = index.lazy->index->fences;
    const int64_t after = CeilDiv(last, IndexSummary::kFenceSpacing);
    least = fences[rows.offset() / IndexSummary::kFenceSpacing];
    if (after < std::ssize(fences)) most = fences[after];
  }
  return most < segments.offset() || least >= segments.offset() + segments.elements();
}

}  // namespace tdreduce::core
