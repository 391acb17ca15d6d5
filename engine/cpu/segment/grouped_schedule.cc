#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/cpu/segment/schedule.h"
#include "engine/cpu/shortcuts/stateless_fold.h"
#include "engine/stats/extremum.h"
#include "engine/support/arithmetic.h"

// A "sample" here is a place in the sorted order of the rows, so each segment has a range of them.
namespace tdreduce::cpu {
namespace {

// Smaller segments are scattered, since the kernels cost a call for each and a merge for each cell.
constexpr int64_t kMinKernelElements = 32;
constexpr int64_t kMinKernelRows = 2;
// A stateless fold adds one row at a time, so long segments of narrow rows do better in the
// kernels.
constexpr int64_t kMinStatelessWidth = 16;
constexpr int64_t kMaxNarrowStatelessRows = 64;
// What a segment costs beside its rows, in rows.
constexpr int64_t kSegmentCost = 4;
// An empty segment of this many cells is worth copying from `self` on its own.
constexpr int64_t kMinCopiedCells = 16;

// Merges ranges of samples of one strip of columns into slots, which are rows of states.
class StripReducer {
 public:
  StripReducer(const SegmentPass& pass, Range columns, const Targets& targets,
               const SegmentContext& context)
      : pass_(pass),
        targets_(targets),
        scratch_(context.scratch),
        first_column_(columns.begin),
        rows_{.stride = pass.step().inner, .width = columns.size()},
        rows_per_scatter_(RowsPerScatter(columns.size())),
        min_kernel_rows_(std::max(kMinKernelRows, CeilDiv(kMinKernelElements, columns.size()))) {
    if (context.groups.rows != nullptr) {
      rows_.numbers = std::span(context.groups.rows, pass.routing().routed_rows);
    }
    scratch_.reducer.Open(pass.stage(), pass.step().source, targets);
  }

  const RowSequence& rows() const { return rows_; }

  void MoveToSlab(int64_t outer) {
    Flush();
    rows_.offset = outer * pass_.step().rows * rows_.stride + first_column_;
  }

  // Short ranges that follow each other are scattered together, at the latest by Flush.
  void Fold(Range samples, int64_t slot) {
    if (samples.size() >= min_kernel_rows_) {
      return scratch_.reducer.FoldSequence(rows_, samples, slot * rows_.width);
    }
    if (samples.begin != pending_.end) {
      Flush();
      pending_ = {samples.begin, samples.begin};
    }
    while (pending_.end < samples.end) {
      const int64_t count =
          std::min(samples.end - pending_.end, rows_per_scatter_ - pending_.size());
      std::fill_n(scratch_.scatterer.slots.begin() + pending_.size(), count, slot);
      pending_.end += count;
      if (pending_.size() == rows_per_scatter_) Flush();
    }
  }

  void Flush() {
    if (pending_.size() == 0) return;
    RowScatterer& scatterer = scratch_.scatterer;
    std::iota(scatterer.positions.begin(), scatterer.positions.begin() + pending_.size(),
              pending_.begin);
    scatterer.Scatter(pass_, rows_.WindowAt(pending_.begin, pending_.size()), targets_);
    pending_.begin = pending_.end;
  }

 private:
  const SegmentPass& pass_;
  const Targets& targets_;
  SegmentScratch& scratch_;
  const int64_t first_column_;
  RowSequence rows_;
  const int64_t rows_per_scatter_;
  const int64_t min_kernel_rows_;
  Range pending_;
};

template <class State>
void SamplesToRows(const RowGroups& groups, std::byte* states, int64_t count) {
  for (State& state : std::span(reinterpret_cast<State*>(states), count)) {
    if (state.position >= 0) state.position = groups.row(state.position);
  }
}

// The samples are cut into blocks, and a segment longer than a block is "long". A partial task
// folds what one block holds of long segments: the end of one, the start of another, or both. A
// final task takes a range of segments, folds the short ones and merges the parts of the long ones.
class Grouped : public SegmentSchedule {
 public:
  Grouped(SegmentPass pass, Loops loops) : pass_(std::move(pass)) {
    const Routing& routing = pass_.routing();
    stateless_ = loops == Loops::kStateless &&
                 (pass_.step().inner >= kMinStatelessWidth ||
                  routing.routed_rows / routing.segments < kMaxNarrowStatelessRows);
    const int64_t width = std::min(pass_.step().inner, kMaxColumns);
    strips_ = CeilDiv(pass_.step().inner, kMaxColumns);
    block_rows_ = std::max(kTaskElements / width, kSegmentRows);
    blocks_ = routing.routed_rows > block_rows_ ? CeilDiv(routing.routed_rows, block_rows_) : 0;
    const int64_t slab_cost = routing.routed_rows + routing.segments * kSegmentCost;
    chunk_cost_ = kTaskElements / width;
    chunks_ = CeilDiv(slab_cost, chunk_cost_);
    slabs_per_task_ = std::max<int64_t>(chunk_cost_ / slab_cost, 1);
  }

  Needs needs() const override {
    return {.partial_tasks = pass_.step().outer * blocks_ * strips_,
            .final_tasks = CeilDiv(pass_.step().outer, slabs_per_task_) * chunks_ * strips_,
            .workspace_bytes = pass_.StatesBytes(PartStates()),
            .row_groups = true};
  }

  void RunPartial(int64_t task, const SegmentContext& context) const override {
    const Range columns = Strip(task % strips_);
    const int64_t block = task / strips_ % blocks_;
    const int64_t outer = task / strips_ / blocks_;
    const Range samples{block * block_rows_,
                        std::min(pass_.routing().routed_rows, (block + 1) * block_rows_)};
    const Range head = SegmentAround(context.groups, samples.begin);
    const Range tail = SegmentAround(context.groups, samples.end - 1);
    const auto fold = [&](Range segment) {
      if (segment.size() <= block_rows_) return;
      const Targets targets = Part(context, outer, block, segment, columns);
      Clear(targets, columns.size());
      StripReducer reducer(pass_, columns, targets, context);
      reducer.MoveToSlab(outer);
      reducer.Fold({std::max(segment.begin, samples.begin), std::min(segment.end, samples.end)}, 0);
      reducer.Flush();
    };
    fold(head);
    if (tail.begin != head.begin) fold(tail);
  }

  void RunFinal(int64_t task, const SegmentContext& context) const override {
    const Range columns = Strip(task % strips_);
    const int64_t chunk = task / strips_ % chunks_;
    const int64_t first_slab = task / strips_ / chunks_ * slabs_per_task_;
    const Range segments{FirstSegmentOf(context.groups, chunk),
                         FirstSegmentOf(context.groups, chunk + 1)};
    const Targets targets = pass_.StatesIn(context.scratch.states, kMaxColumns);
    StripReducer reducer(pass_, columns, targets, context);
    const int64_t end_slab = std::min(pass_.step().outer, first_slab + slabs_per_task_);
    for (int64_t outer = first_slab; outer < end_slab; ++outer) {
      reducer.MoveToSlab(outer);
      for (Range batch{0, segments.begin}; batch.end < segments.end;) {
        batch = NextBatch(context.groups, {batch.end, segments.end});
        const int64_t first_cell =
            (outer * pass_.routing().segments + batch.begin) * pass_.step().inner + columns.begin;
        const Range cells{first_cell, first_cell + batch.size() * columns.size()};
        const std::span starts(context.groups.starts + batch.begin, batch.size() + 1);
        if (pass_.step().self >= 0 && starts.front() == starts.back()) {
          pass_.KeepSelf(cells, context.output_block);
        } else if (stateless_ && !HasLongSegment(starts)) {
          FoldStateless(reducer.rows(), starts, cells.begin, context);
        } else {
          Clear(targets, cells.size());
          for (int64_t slot = 0; slot < batch.size(); ++slot) {
            const Range samples{starts[slot], starts[slot + 1]};
            if (samples.size() > block_rows_) {
              MergeParts(context, outer, samples, columns, slot);
            } else {
              reducer.Fold(samples, slot);
            }
          }
          reducer.Flush();
          Finish(targets, cells, context);
        }
      }
    }
  }

 private:
  // Writes the outputs of a batch whose segment s has the samples from starts[s] to starts[s + 1].
  void FoldStateless(const RowSequence& rows, std::span<const int64_t> starts, int64_t first_cell,
                     const SegmentContext& context) const {
    const int64_t segments = std::ssize(starts) - 1;
    const StatelessFold fold(pass_.stage(), pass_.step(), pass_.statistic(0));
    const StatelessCells cells = fold.CellsIn(context.scratch.states, segments, rows.width);
    fold.Start(cells, segments, first_cell);
    RowScatterer& scatterer = context.scratch.scatterer;
    int64_t slot = 0;
    for (int64_t first = starts.front(), count = 0; first < starts.back(); first += count) {
      count = std::min(RowsPerScatter(rows.width), starts.back() - first);
      for (int64_t i = 0; i < count; ++i) {
        while (starts[slot + 1] <= first + i) ++slot;
        scatterer.slots[i] = slot;
      }
      fold.Add(cells, rows.WindowAt(first, count), scatterer.slots.data(), 0, scatterer.loader);
    }
    if (!fold.Finish(cells, segments, first_cell, context.output_block)) context.overflowed = true;
  }

  bool HasLongSegment(std::span<const int64_t> starts) const {
    const auto is_long = [&](int64_t begin, int64_t end) { return end - begin > block_rows_; };
    return is_long(starts.front(), starts.back()) &&
           std::ranges::adjacent_find(starts, is_long) != starts.end();
  }

  Range Strip(int64_t strip) const {
    return {strip * kMaxColumns, std::min(pass_.step().inner, (strip + 1) * kMaxColumns)};
  }

  // The samples of the segment that has `sample`.
  Range SegmentAround(const RowGroups& groups, int64_t sample) const {
    const int64_t* end =
        std::upper_bound(groups.starts, groups.starts + pass_.routing().segments, sample);
    return {end[-1], end[0]};
  }

  // Chunks have about equal cost, however the rows are spread.
  int64_t FirstSegmentOf(const RowGroups& groups, int64_t chunk) const {
    const auto is_before = [&](const int64_t& start) {
      return start + (&start - groups.starts) * kSegmentCost < chunk * chunk_cost_;
    };
    return std::partition_point(groups.starts, groups.starts + pass_.routing().segments,
                                is_before) -
           groups.starts;
  }

  // The first of `segments`, as many as have their cells side by side and fit the scratch. Where
  // empty ones are copied, a batch has only those or none.
  Range NextBatch(const RowGroups& groups, Range segments) const {
    const int64_t inner = pass_.step().inner;
    const int64_t end =
        std::min(segments.end, segments.begin + std::max<int64_t>(kMaxColumns / inner, 1));
    if (pass_.step().self < 0 || inner < kMinCopiedCells || stateless_)
      return {segments.begin, end};
    const auto is_empty = [&](int64_t s) { return groups.starts[s] == groups.starts[s + 1]; };
    Range batch{segments.begin, segments.begin + 1};
    while (batch.end < end && is_empty(batch.end) == is_empty(batch.begin)) ++batch.end;
    return batch;
  }

  // The workspace holds states as [outer][block][2][inner].
  int64_t PartStates() const { return pass_.step().outer * blocks_ * 2 * pass_.step().inner; }

  Targets Part(const SegmentContext& context, int64_t outer, int64_t block, Range segment,
               Range columns) const {
    const int64_t side = segment.begin > block * block_rows_ ? 1 : 0;
    const int64_t part = (outer * blocks_ + block) * 2 + side;
    return pass_.StatesIn(context.workspace, PartStates(),
                          part * pass_.step().inner + columns.begin);
  }

  void MergeParts(const SegmentContext& context, int64_t outer, Range segment, Range columns,
                  int64_t slot) const {
    const Targets targets =
        pass_.StatesIn(context.scratch.states, kMaxColumns, slot * columns.size());
    for (int64_t block = segment.begin / block_rows_; block * block_rows_ < segment.end; ++block) {
      Merge(targets, Part(context, outer, block, segment, columns), columns.size());
    }
  }

  void Finish(const Targets& targets, Range cells, const SegmentContext& context) const {
    for (const Target& target : targets) {
      // A scatter asks for positions only to break ties.
      if (!target.statistic->positioned || pass_.step().self >= 0) continue;
      if (target.statistic->family == Family::kExtremum) {
        SamplesToRows<Extremum::State>(context.groups, target.states, cells.size());
      } else {
        SamplesToRows<IntegerExtremum::State>(context.groups, target.states, cells.size());
      }
    }
    pass_.Finish(targets, cells, context.output_block);
  }

  const SegmentPass pass_;
  bool stateless_;
  int64_t strips_;
  int64_t block_rows_;
  int64_t blocks_;  // 0 if no segment can be long.
  int64_t chunk_cost_;
  int64_t chunks_;
  int64_t slabs_per_task_;
};

}  // namespace

std::unique_ptr<SegmentSchedule> GroupedSchedule(const SegmentPass& pass, Loops loops) {
  return std::make_unique<Grouped>(pass, loops);
}

}  // namespace tdreduce::cpu
