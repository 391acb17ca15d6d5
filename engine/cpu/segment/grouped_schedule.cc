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

// The kernels cost a call for each segment and a merge for each cell.
constexpr int64_t kMinKernelElements = 32;
constexpr int64_t kMinKernelRows = 2;
// A plain fold adds one row at a time, so long segments of narrow rows do better in the kernels.
constexpr int64_t kMinPlainWidth = 16;
constexpr int64_t kMaxNarrowPlainRows = 64;
// What a segment costs beside its rows, in rows.
constexpr int64_t kSegmentCost = 4;
// An empty segment of this many cells is worth copying from `self` on its own.
constexpr int64_t kMinCopiedCells = 16;

// Merges ranges of samples of one strip of columns into slots, which are rows of states.
class StripFolder {
 public:
  StripFolder(const SegmentJob& job, bool has_kernels, Range columns, const Targets& targets,
              const SegmentContext& context)
      : job_(job),
        targets_(targets),
        scratch_(context.scratch),
        first_column_(columns.begin),
        rows_{.stride = job.step().inner, .width = columns.size()},
        rows_per_deal_(RowsPerDeal(columns.size())),
        min_kernel_rows_(has_kernels
                             ? std::max(kMinKernelRows, CeilDiv(kMinKernelElements, columns.size()))
                             : INT64_MAX) {
    if (context.groups.rows != nullptr) {
      rows_.numbers = std::span(context.groups.rows, job.routing().routed_rows);
    }
    if (has_kernels) scratch_.folder.Open(job.stage(), job.step().source, targets);
  }

  const RowSequence& rows() const { return rows_; }

  void MoveToSlab(int64_t outer) {
    Flush();
    rows_.offset = outer * job_.step().rows * rows_.stride + first_column_;
  }

  // Short ranges that follow each other are dealt together, at the latest by Flush.
  void Fold(Range samples, int64_t slot) {
    if (samples.size() >= min_kernel_rows_) {
      return scratch_.folder.FoldSequence(rows_, samples, slot * rows_.width);
    }
    if (samples.begin != pending_.end) {
      Flush();
      pending_ = {samples.begin, samples.begin};
    }
    while (pending_.end < samples.end) {
      const int64_t count = std::min(samples.end - pending_.end, rows_per_deal_ - pending_.size());
      std::fill_n(scratch_.dealer.slots.begin() + pending_.size(), count, slot);
      pending_.end += count;
      if (pending_.size() == rows_per_deal_) Flush();
    }
  }

  void Flush() {
    if (pending_.size() == 0) return;
    Dealer& dealer = scratch_.dealer;
    std::iota(dealer.positions.begin(), dealer.positions.begin() + pending_.size(), pending_.begin);
    dealer.Deal(job_, rows_.WindowAt(pending_.begin, pending_.size()), targets_);
    pending_.begin = pending_.end;
  }

 private:
  const SegmentJob& job_;
  const Targets& targets_;
  SegmentScratch& scratch_;
  const int64_t first_column_;
  RowSequence rows_;
  const int64_t rows_per_deal_;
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
  Grouped(SegmentJob job, Loops loops) : job_(std::move(job)), has_kernels_(loops != Loops::kNone) {
    const Routing& routing = job_.routing();
    plain_ =
        loops == Loops::kPlain && (job_.step().inner >= kMinPlainWidth ||
                                   routing.routed_rows / routing.segments < kMaxNarrowPlainRows);
    const int64_t width = std::min(job_.step().inner, kMaxColumns);
    strips_ = CeilDiv(job_.step().inner, kMaxColumns);
    block_rows_ = std::max(kTaskElements / width, kSegmentRows);
    blocks_ = routing.routed_rows > block_rows_ ? CeilDiv(routing.routed_rows, block_rows_) : 0;
    const int64_t slab_cost = routing.routed_rows + routing.segments * kSegmentCost;
    chunk_cost_ = kTaskElements / width;
    chunks_ = CeilDiv(slab_cost, chunk_cost_);
    slabs_per_task_ = std::max<int64_t>(chunk_cost_ / slab_cost, 1);
  }

  Needs needs() const override {
    return {.partial_tasks = job_.step().outer * blocks_ * strips_,
            .final_tasks = CeilDiv(job_.step().outer, slabs_per_task_) * chunks_ * strips_,
            .workspace_bytes = job_.StatesBytes(PartStates()),
            .row_groups = true};
  }

  void RunPartial(int64_t task, const SegmentContext& context) const override {
    const Range columns = Strip(task % strips_);
    const int64_t block = task / strips_ % blocks_;
    const int64_t outer = task / strips_ / blocks_;
    const Range samples{block * block_rows_,
                        std::min(job_.routing().routed_rows, (block + 1) * block_rows_)};
    const Range head = SegmentAround(context.groups, samples.begin);
    const Range tail = SegmentAround(context.groups, samples.end - 1);
    const auto fold = [&](Range segment) {
      if (segment.size() <= block_rows_) return;
      const Targets targets = Part(context, outer, block, segment, columns);
      Clear(targets, columns.size());
      StripFolder folder(job_, has_kernels_, columns, targets, context);
      folder.MoveToSlab(outer);
      folder.Fold({std::max(segment.begin, samples.begin), std::min(segment.end, samples.end)}, 0);
      folder.Flush();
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
    const Targets targets = job_.StatesIn(context.scratch.states, kMaxColumns);
    StripFolder folder(job_, has_kernels_, columns, targets, context);
    const int64_t end_slab = std::min(job_.step().outer, first_slab + slabs_per_task_);
    for (int64_t outer = first_slab; outer < end_slab; ++outer) {
      folder.MoveToSlab(outer);
      for (Range batch{0, segments.begin}; batch.end < segments.end;) {
        batch = NextBatch(context.groups, {batch.end, segments.end});
        const int64_t first_cell =
            (outer * job_.routing().segments + batch.begin) * job_.step().inner + columns.begin;
        const Range cells{first_cell, first_cell + batch.size() * columns.size()};
        const std::span starts(context.groups.starts + batch.begin, batch.size() + 1);
        if (job_.step().self >= 0 && starts.front() == starts.back()) {
          job_.KeepSelf(cells, context.output_block);
        } else if (plain_ && !HasLongSegment(starts)) {
          FoldPlainly(folder.rows(), starts, cells.begin, context);
        } else {
          Clear(targets, cells.size());
          for (int64_t slot = 0; slot < batch.size(); ++slot) {
            const Range samples{starts[slot], starts[slot + 1]};
            if (samples.size() > block_rows_) {
              MergeParts(context, outer, samples, columns, slot);
            } else {
              folder.Fold(samples, slot);
            }
          }
          folder.Flush();
          Finish(targets, cells, context);
        }
      }
    }
  }

 private:
  // Writes the outputs of a batch whose segment s has the samples from starts[s] to starts[s + 1].
  void FoldPlainly(const RowSequence& rows, std::span<const int64_t> starts, int64_t first_cell,
                   const SegmentContext& context) const {
    const int64_t segments = std::ssize(starts) - 1;
    const PlainFold fold(job_);
    const PlainCells cells = fold.CellsIn(context.scratch.states, segments, rows.width);
    fold.Start(cells, segments, first_cell);
    Dealer& dealer = context.scratch.dealer;
    int64_t slot = 0;
    for (int64_t first = starts.front(), count = 0; first < starts.back(); first += count) {
      count = std::min(RowsPerDeal(rows.width), starts.back() - first);
      for (int64_t i = 0; i < count; ++i) {
        while (starts[slot + 1] <= first + i) ++slot;
        dealer.slots[i] = slot;
      }
      fold.Add(cells, rows.WindowAt(first, count), dealer.slots.data(), 0, dealer.loader);
    }
    if (!fold.Finish(cells, segments, first_cell, context.output_block)) context.spoiled = true;
  }

  bool HasLongSegment(std::span<const int64_t> starts) const {
    const auto is_long = [&](int64_t begin, int64_t end) { return end - begin > block_rows_; };
    return is_long(starts.front(), starts.back()) &&
           std::ranges::adjacent_find(starts, is_long) != starts.end();
  }

  Range Strip(int64_t strip) const {
    return {strip * kMaxColumns, std::min(job_.step().inner, (strip + 1) * kMaxColumns)};
  }

  // The samples of the segment that has `sample`.
  Range SegmentAround(const RowGroups& groups, int64_t sample) const {
    const int64_t* end =
        std::upper_bound(groups.starts, groups.starts + job_.routing().segments, sample);
    return {end[-1], end[0]};
  }

  // Chunks have about equal cost, however the rows are spread.
  int64_t FirstSegmentOf(const RowGroups& groups, int64_t chunk) const {
    const auto is_before = [&](const int64_t& start) {
      return start + (&start - groups.starts) * kSegmentCost < chunk * chunk_cost_;
    };
    return std::partition_point(groups.starts, groups.starts + job_.routing().segments, is_before) -
           groups.starts;
  }

  // The first of `segments`, as many as have their cells side by side and fit the scratch. Where
  // empty ones are copied, a batch has only those or none.
  Range NextBatch(const RowGroups& groups, Range segments) const {
    const int64_t inner = job_.step().inner;
    const int64_t end =
        std::min(segments.end, segments.begin + std::max<int64_t>(kMaxColumns / inner, 1));
    if (job_.step().self < 0 || inner < kMinCopiedCells || plain_) return {segments.begin, end};
    const auto is_empty = [&](int64_t s) { return groups.starts[s] == groups.starts[s + 1]; };
    Range batch{segments.begin, segments.begin + 1};
    while (batch.end < end && is_empty(batch.end) == is_empty(batch.begin)) ++batch.end;
    return batch;
  }

  // The workspace holds states as [outer][block][2][inner].
  int64_t PartStates() const { return job_.step().outer * blocks_ * 2 * job_.step().inner; }

  Targets Part(const SegmentContext& context, int64_t outer, int64_t block, Range segment,
               Range columns) const {
    const int64_t side = segment.begin > block * block_rows_ ? 1 : 0;
    const int64_t part = (outer * blocks_ + block) * 2 + side;
    return job_.StatesIn(context.workspace, PartStates(), part * job_.step().inner + columns.begin);
  }

  void MergeParts(const SegmentContext& context, int64_t outer, Range segment, Range columns,
                  int64_t slot) const {
    const Targets targets =
        job_.StatesIn(context.scratch.states, kMaxColumns, slot * columns.size());
    for (int64_t block = segment.begin / block_rows_; block * block_rows_ < segment.end; ++block) {
      Merge(targets, Part(context, outer, block, segment, columns), columns.size());
    }
  }

  void Finish(const Targets& targets, Range cells, const SegmentContext& context) const {
    for (const Target& target : targets) {
      // A scatter asks for positions only to break ties.
      if (!target.statistic->positioned || job_.step().self >= 0) continue;
      if (target.statistic->family == Family::kExtremum) {
        SamplesToRows<Extremum::State>(context.groups, target.states, cells.size());
      } else {
        SamplesToRows<IntegerExtremum::State>(context.groups, target.states, cells.size());
      }
    }
    job_.Finish(targets, cells, context.output_block);
  }

  const SegmentJob job_;
  const bool has_kernels_;
  bool plain_;
  int64_t strips_;
  int64_t block_rows_;
  int64_t blocks_;  // 0 if no segment can be long.
  int64_t chunk_cost_;
  int64_t chunks_;
  int64_t slabs_per_task_;
};

}  // namespace

std::unique_ptr<SegmentSchedule> GroupedSchedule(const SegmentJob& job, Loops loops) {
  return std::make_unique<Grouped>(job, loops);
}

}  // namespace tdreduce::cpu
