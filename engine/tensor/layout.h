#pragma once

#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"

namespace tdreduce {

// A set of dims: bit d stands for dim d.
using DimSet = uint64_t;

constexpr DimSet FirstDims(size_t count) { return (DimSet{1} << count) - 1; }
constexpr bool HasDim(DimSet dims, size_t dim) { return (dims >> dim & 1) != 0; }

// Neighbouring dims that are all kept or all reduced, taken as one. The stride is in elements.
struct Run {
  int64_t size = 1;
  int64_t stride = 1;

  friend bool operator==(const Run&, const Run&) = default;
};

// Outermost first. No run has size 1, so the list is empty when it spans a single index.
using Runs = absl::InlinedVector<Run, 2>;

// How a row-major tensor is traversed: sample s of cell c is the element at
// OffsetOf(kept, c) + OffsetOf(reduced, s). Kept and reduced runs alternate in memory, and the last
// run of one list has stride 1. A tensor without elements has no runs.
struct Layout {
  Runs kept;
  Runs reduced;
  int64_t cells = 1;    // Results: the product of the kept dims.
  int64_t samples = 1;  // Elements per result: the product of the reduced dims.

  // Whether a cell's samples are neighbours in memory (rows), rather than the cells (columns).
  bool reduces_innermost() const { return !reduced.empty() && reduced.back().stride == 1; }
};

Layout MakeLayout(std::span<const int64_t> shape, DimSet reduced);

// The offset in elements of the index-th position that the runs span.
inline int64_t OffsetOf(const Runs& runs, int64_t index) {
  if (runs.empty()) return 0;
  int64_t offset = 0;
  for (size_t i = runs.size() - 1; i > 0; --i) {
    offset += index % runs[i].size * runs[i].stride;
    index /= runs[i].size;
  }
  return offset + index * runs.front().stride;
}

}  // namespace tdreduce
