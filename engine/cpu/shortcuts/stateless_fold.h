#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/load/tile_loader.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/cpu/shortcuts/stateless_loops.h"

namespace tdreduce::cpu {

// Rows of cells, one for each segment.
struct StatelessCells {
  static constexpr int64_t kValueBytes = 8;

  std::byte* values = nullptr;  // Doubles or int64s.
  double* errors = nullptr;     // Of a compensated sum.
  uint32_t* counts = nullptr;   // The rows that each segment has received, if they are counted.
  int64_t width = 0;

  StatelessCells From(int64_t segment) const {
    return {values + segment * width * kValueBytes,
            errors != nullptr ? errors + segment * width : nullptr,
            counts != nullptr ? counts + segment : nullptr, width};
  }
};

// Sums, means, products and extrema are all that scatter has, and most of what segments are used
// for. With no element left out they need no states: only a running value for each cell, and at
// times a count for each segment.
class StatelessFold {
 public:
  static bool Serves(const Stage& stage, const SegmentStep& step, const Statistic& statistic);

  // For such a statistic, one of the step's. The arguments must outlive this.
  StatelessFold(const Stage& stage, const SegmentStep& step, const Statistic& statistic);

  // The most memory that a cell takes.
  static constexpr int64_t kMaxCellBytes = 2 * StatelessCells::kValueBytes + sizeof(uint32_t);

  int64_t Bytes(int64_t segments, int64_t width) const;
  StatelessCells CellsIn(std::byte* memory, int64_t segments, int64_t width) const;

  // Whether running values can leave the range where states would not: in float64 sums and float
  // products.
  bool may_overflow() const;

  // Readies `segments` rows of cells. Given the number of their first cell in the output, not -1,
  // they begin with the step's `self` if that is included.
  void Start(StatelessCells cells, int64_t segments, int64_t first_cell) const;

  // Folds row r of the window into the cells of slots[r] + shift.
  void Add(StatelessCells cells, const Window& window, const int64_t* slots, int64_t shift,
           TileLoader& loader) const;

  void Merge(StatelessCells cells, StatelessCells later, int64_t segments) const;

  // Writes the outputs of at most kMaxColumns cells. Returns false if one may have overflowed.
  bool Finish(StatelessCells cells, int64_t segments, int64_t first_cell,
              std::byte* output_block) const;

 private:
  int64_t Planes() const { return op_ == StatelessOp::kCompensatedSum ? 2 : 1; }
  void LoadSelf(int64_t first_cell, int64_t count, void* values) const;
  template <class Wide>
  void Write(const StepSink& sink, StatelessCells cells, int64_t segments, int64_t first_cell,
             std::byte* output_block) const;

  const Stage& stage_;
  const SegmentStep& step_;
  const Statistic& statistic_;
  const StatelessOp op_;
  const TileType element_type_;
  const TileType value_type_;
  bool counted_ = false;
};

}  // namespace tdreduce::cpu
