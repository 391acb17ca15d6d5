#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/kernels/kernel.h"
#include "engine/cpu/load/tile_loader.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/cpu/shortcuts/summary.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// A statistic and its states, one for each cell of a range.
struct Target {
  const Statistic* statistic = nullptr;
  std::byte* states = nullptr;
  // These take the place of the states, where FoldsAtOnce allows.
  std::span<const DirectOutput> direct_outputs;
};

enum class Pattern : uint8_t {
  kRows,     // A cell's samples come in long contiguous runs.
  kColumns,  // Neighbouring cells are neighbours in memory.
  kPanels,   // A few of a cell's samples are, and then the next cell's, in many such rows.
  kGather,   // Both kinds of run are short: elements are picked one by one into columns.
};

Pattern PatternOf(const Layout& layout);

// Whether a kernel sees all the samples of a cell in one go, and so can write its results.
bool FoldsAtOnce(const Layout& layout);

// How many cells a task should take at most, so that each run of samples is about `elements` of
// work.
int64_t CellsPerTask(const Layout& layout, int64_t elements);

// Samples that are rows of `width` elements. Sample k begins at offset + numbers[k] * stride, or
// without numbers at offset + k * stride.
struct RowSequence {
  int64_t offset = 0;
  int64_t stride = 0;
  int64_t width = 0;
  std::span<const int64_t> numbers;

  // Whether a window can hold several samples side by side.
  bool folds() const { return !numbers.empty() || width == stride; }

  // `rows` rows of `fold` samples each.
  Window WindowAt(int64_t sample, int64_t rows, int64_t fold = 1) const {
    if (numbers.empty()) return {offset + sample * stride, rows, width * fold, stride * fold};
    return {offset, rows, width * fold, stride, {}, {}, {numbers.subspan(sample), width}};
  }
};

// Cuts a source into tiles and runs the kernels of several statistics on each while it is in
// cache. The cuts depend on the layout and the ranges alone. One thread's scratch: it is large.
class TileReducer {
 public:
  static constexpr size_t kMaxTargets = 8;

  // Merges the samples (counted within the source) of at most kMaxColumns cells into the targets.
  // A formula may be a thousand times slower than memory, so it is given up on cancellation.
  void Fold(const Stage& stage, const StepSource& source, Range cells, Range samples,
            std::span<const Target> targets, const Cancellation& cancellation);

  // For callers that pick the samples themselves: Open once, then FoldSequence any number of times.
  // It merges the samples into the targets' `rows.width` states from `first_state` on.
  void Open(const Stage& stage, const StepSource& source, std::span<const Target> targets);
  void FoldSequence(const RowSequence& rows, Range samples, int64_t first_state);

 private:
  struct Track {
    Target target;
    TileFormat format;
    Kernel kernel{};
    bool active = true;
    bool summarized = false;  // The summary kernel runs its first pass.
  };

  void ChooseSummary();
  bool WaitsForMemory(int64_t width) const;
  bool ReadsStreams(int64_t width) const;
  void FoldRows(Range cells, Range samples);
  void FoldRowsOf(const Window& window, int64_t cell, int64_t sample);
  bool ReadsInPlace(int64_t width) const;
  int64_t RowsPerTile(int64_t width) const;
  void FoldColumns(Range cells, Range samples);
  void FoldPanels(Range cells, Range samples);
  void FoldGathered(Range cells, Range samples);
  bool FoldGatheredStrip(Range cells, Range samples);

  // Runs the column kernels over one segment, as often as they ask. `window_at(sample)` gives the
  // window that begins there. Returns false if it gives up.
  template <class WindowAt>
  bool FoldSegment(Range cells, Range samples, int64_t fold, WindowAt window_at,
                   bool adjacent = false);

  // Runs `summarize` on the window unless it is null, and `use(index, tile)` for each active track
  // that is left.
  template <class Use>
  void ForEachTile(const Window& window, decltype(SummaryKernel::add_rows) summarize, Use use);

  bool GivesUp() const { return interpreter_ != nullptr && !cancellation_->Check().ok(); }

  Destination DestinationOf(const Track& track, int64_t cell, int64_t sample) const {
    return {track.target.states, track.target.direct_outputs, cell - first_cell_,
            source_->first_sample + sample};
  }

  const InputBuffer* input_ = nullptr;
  const InputBuffer* prefetched_ = nullptr;  // What the kernels prefetch, if anything.
  const StepSource* source_ = nullptr;
  Interpreter* interpreter_ = nullptr;  // If the input is a formula.
  const Cancellation* cancellation_ = nullptr;
  Filter filter_;
  int64_t first_cell_ = 0;
  bool in_long_stretch_ = false;  // As in Tile.
  absl::InlinedVector<Track, kMaxTargets> tracks_;
  TileLoader loader_;
  SummaryKernel summary_{};  // Null unless tracks are summarized.
  SummaryKernel::Lanes summary_lanes_{};
  std::array<ColumnLanes, kMaxTargets> lanes_;
  ColumnLanes unwanted_lanes_;  // For the part of a summary that no track has.
  std::array<int64_t, kMaxColumns> cell_offsets_;
  std::array<int64_t, kTileElements> sample_offsets_;
};

}  // namespace tdreduce::cpu
