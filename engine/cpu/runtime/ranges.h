#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "engine/plan/program.h"
#include "engine/tensor/layout.h"

namespace tdreduce::cpu {

// A half-open range of cells or samples.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Part `index` of [0, total), cut into parts of `size`.
inline Range PartOf(int64_t total, int64_t size, int64_t index) {
  return {index * size, std::min(total, (index + 1) * size)};
}

inline Run Innermost(const Runs& runs) { return runs.empty() ? Run{} : runs.back(); }

// The part of `range` from `begin` that lies within one innermost run.
inline Range PieceAt(const Runs& runs, int64_t begin, Range range) {
  if (runs.size() <= 1) return {begin, range.end};
  const int64_t size = runs.back().size;
  return {begin, std::min(range.end, begin - begin % size + size)};
}

inline void FillOffsets(const Runs& runs, Range range, int64_t* offsets) {
  const int64_t stride = Innermost(runs).stride;
  for (Range piece{0, range.begin}; piece.end < range.end;) {
    piece = PieceAt(runs, piece.end, range);
    const int64_t first = OffsetOf(runs, piece.begin);
    for (int64_t i = 0; i < piece.size(); ++i) *offsets++ = first + i * stride;
  }
}

// The layout that a step's tasks are cut to suit. There must be a source.
inline const Layout& LargestLayout(std::span<const StepSource> sources) {
  return std::ranges::max_element(sources, {}, [](const StepSource& s) { return s.layout.samples; })
      ->layout;
}

// Calls `visit(source, own)` for each source with some of a step's `samples`, counted within it.
template <class Visitor>
void ForEachSource(std::span<const StepSource> sources, Range samples, Visitor visit) {
  auto source = std::ranges::partition_point(sources, [&](const StepSource& s) {
    return s.first_sample + s.layout.samples <= samples.begin;
  });
  for (; source != sources.end() && source->first_sample < samples.end; ++source) {
    visit(*source, Range{std::max<int64_t>(samples.begin - source->first_sample, 0),
                         std::min(samples.end - source->first_sample, source->layout.samples)});
  }
}

}  // namespace tdreduce::cpu
