#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

// Reads the samples of a select step as keys, with their weights and their segments.
namespace tdreduce::cpu {

// Reading fewer columns than this wastes most of each cache line.
inline constexpr int64_t kMinColumns = 16;
// Tiles of columns are no wider, so that each gives a cell whole cache lines of keys.
inline constexpr int64_t kMaxTileColumns = 64;

// How many neighbouring cells are best read together, up to `most`.
int64_t ColumnsOf(const SelectStep& step, int64_t most = kMinColumns);

// Calls `visit(Key{})` with the step's type of key.
template <class Visitor>
void VisitKey(const SelectStep& step, Visitor visit) {
  if (step.order == DType::kFloat32) return visit(int32_t{});
  visit(int64_t{});
}

// Some samples of some cells. Sample s of cell c, both counted from the block's first, is at
// c * cell_step + s * sample_step.
template <class Key>
struct KeyBlock {
  Range cells;
  Range samples;  // Counted within the step.
  const Key* keys = nullptr;
  const double* weights = nullptr;  // 0 for a sample that is left out. Null if all are 1.
  int64_t cell_step = 1;
  int64_t sample_step = 1;
  bool may_have_nan = false;
};

// Calls `use` for blocks that cover the ranges, until `cancellation` fires.
template <class Key>
void ForEachKeyBlock(const Stage& stage, const SelectStep& step, Range cells, Range samples,
                     const Cancellation& cancellation,
                     absl::FunctionRef<void(const KeyBlock<Key>&)> use);

// Writes the segment of each of those samples, or for one that has none the count of segments.
void LoadSegments(const Stage& stage, const SampleSegments& segments, Range samples,
                  int64_t* numbers);

// The result cell for segment 0 of a cell. Those of the others follow, `segments.inner` apart.
inline int64_t FirstResultCell(const SampleSegments& segments, int64_t cell) {
  return cell / segments.inner * segments.count * segments.inner + cell % segments.inner;
}

}  // namespace tdreduce::cpu
