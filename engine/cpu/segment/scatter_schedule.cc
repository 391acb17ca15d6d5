#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#include "engine/cpu/segment/schedule.h"
#include "engine/cpu/shortcuts/stateless_fold.h"
#include "engine/support/arithmetic.h"
#include "engine/tensor/element.h"

// A "position" here is a place in the routing's walk, and a "block" is one step along its first
// axis, if that axis comes before the scatter's dim. A block's positions reach only its own range
// of segments. Any other routing is a single block.
namespace tdreduce::cpu {
namespace {

// With wider rows, sorting and the SIMD kernels win.
constexpr int64_t kMaxWidth = 2;
constexpr int64_t kMaxStatelessWidth = 8;
// The kernels also win with more rows than this in each segment of a sorted index.
constexpr int64_t kMaxSortedRows = 16;
constexpr int64_t kMaxStatelessSortedRows = 64;
// Fewer rows are sorted in cache, once for all leaves, and need no states in the workspace.
constexpr int64_t kMinRows = 8192;
constexpr int64_t kMaxCopies = 64;
// Each share of the segments reads the whole index of its copy.
constexpr int64_t kMaxShares = 8;

// The two kinds of accumulator. Each has rows of cells for `size` segments in some memory, and
// numbers these as slots.
class FamilyStates {
 public:
  static constexpr int64_t kScratchCells = kMaxColumns;

  explicit FamilyStates(const SegmentPass& pass) : pass_(pass), width_(pass.step().inner) {}

  int64_t Bytes(int64_t size) const { return pass_.StatesBytes(size * width_); }
  void Place(std::byte* memory, int64_t size) {
    memory_ = memory;
    size_ = size;
  }

  void Start(int64_t slot, Range segments, bool /*first_copy*/) const {
    Clear(At(slot), segments.size() * width_);
  }
  // The slots that it is given are always the scatterer's own, which it shifts in place.
  void Add(const Window& window, const int64_t* /*slots*/, int64_t shift,
           RowScatterer& scatterer) const {
    for (int64_t i = 0; shift != 0 && i < window.rows; ++i) scatterer.slots[i] += shift;
    scatterer.Scatter(pass_, window, At(0));
  }
  void Merge(int64_t slot, int64_t later, int64_t count) const {
    cpu::Merge(At(slot), At(later), count * width_);
  }
  void Finish(int64_t slot, Range segments, const SegmentContext& context) const {
    pass_.Finish(At(slot), {segments.begin * width_, segments.end * width_}, context.output_block);
  }

 private:
  Targets At(int64_t slot) const { return pass_.StatesIn(memory_, size_ * width_, slot * width_); }

  const SegmentPass& pass_;
  const int64_t width_;
  std::byte* memory_ = nullptr;
  int64_t size_ = 0;
};

class StatelessValues {
 public:
  static constexpr int64_t kScratchCells = 16 * kMaxColumns;
  static_assert(kScratchCells * StatelessFold::kMaxCellBytes <= sizeof(SegmentScratch::states));

  explicit StatelessValues(const SegmentPass& pass)
      : fold_(pass.stage(), pass.step(), pass.statistic(0)), cells_{.width = pass.step().inner} {}

  int64_t Bytes(int64_t size) const { return fold_.Bytes(size, cells_.width); }
  void Place(std::byte* memory, int64_t size) {
    cells_ = fold_.CellsIn(memory, size, cells_.width);
  }

  void Start(int64_t slot, Range segments, bool first_copy) const {
    fold_.Start(cells_.From(slot), segments.size(),
                first_copy ? segments.begin * cells_.width : -1);
  }
  void Add(const Window& window, const int64_t* slots, int64_t shift,
           RowScatterer& scatterer) const {
    fold_.Add(cells_, window, slots, shift, scatterer.loader);
  }
  void Merge(int64_t slot, int64_t later, int64_t count) const {
    fold_.Merge(cells_.From(slot), cells_.From(later), count);
  }
  void Finish(int64_t slot, Range segments, const SegmentContext& context) const {
    if (!fold_.Finish(cells_.From(slot), segments.size(), segments.begin * cells_.width,
                      context.output_block)) {
      context.overflowed = true;
    }
  }

 private:
  const StatelessFold fold_;
  StatelessCells cells_;
};

// The pass's routing with its slabs as one more axis, in as few axes as will do.
Routing RoutingOfAllSlabs(const SegmentPass& pass) {
  const SegmentStep& step = pass.step();
  Routing routing = pass.routing();
  if (step.outer > 1) {
    routing.axes.insert(routing.axes.begin(), {step.outer, 0, step.rows, routing.segments});
    routing.routed_rows *= step.outer;
    routing.segments *= step.outer;
    routing.sorted = false;
  }
  for (auto axis = routing.axes.begin(); axis + 1 != routing.axes.end();) {
    Routing::Axis& next = axis[1];
    if (axis->index_stride == next.size * next.index_stride &&
        axis->row_stride == next.size * next.row_stride &&
        axis->segment_stride == next.size * next.segment_stride) {
      next.size *= axis->size;
      axis = routing.axes.erase(axis);
    } else {
      ++axis;
    }
  }
  return routing;
}

struct Blocks {
  explicit Blocks(const Routing& routing)
      : segments(routing.segments), positions(routing.routed_rows) {
    const Routing::Axis& axis = routing.axes.front();
    if (axis.segment_stride == 0) return;
    segments = axis.segment_stride;
    positions /= axis.size;
    count = CeilDiv(routing.segments, segments);
  }

  int64_t segments;  // In each.
  int64_t positions;
  int64_t count = 1;  // Where the output is larger than the index, the last have no positions.
};

Range EqualPart(Range whole, int64_t part, int64_t parts) {
  return {whole.begin + whole.size() * part / parts,
          whole.begin + whole.size() * (part + 1) / parts};
}

// Where a few segments have their positions side by side, because the blocks are small or the index
// is sorted, a task folds those in its scratch. Otherwise a block's positions are split evenly
// between copies of its cells in the workspace. If that leaves threads idle, each takes a share of
// a copy's segments: this changes no cell's order, so it may follow the threads.
template <class Accumulators>
class Scattered : public SegmentSchedule {
 public:
  Scattered(SegmentPass pass, int threads)
      : pass_(std::move(pass)),
        routing_(RoutingOfAllSlabs(pass_)),
        blocks_(routing_),
        width_(pass_.step().inner) {
    const int64_t average = routing_.routed_rows / routing_.segments;
    const int64_t block_tasks = CeilDiv(blocks_.positions * width_, kTaskElements);
    if (!routing_.sorted) {
      // A copy is cleared and merged, so both their number and the rows in each grow with the rows.
      const auto affordable = std::bit_floor(static_cast<uint64_t>(std::sqrt(average / 2)));
      copies_ = std::max<int64_t>(
          std::min({static_cast<int64_t>(affordable), block_tasks, kMaxCopies / blocks_.count}), 1);
    }
    const int64_t unit = routing_.sorted ? 1 : blocks_.segments;
    if (copies_ == 1 && unit * width_ <= Accumulators::kScratchCells) {
      const int64_t cells =
          std::min({Accumulators::kScratchCells, kTileElements, kTaskElements / (average + 1)});
      segments_per_task_ = std::max<int64_t>(cells / (unit * width_), 1) * unit;
    } else {
      const int64_t tasks = std::min(CeilDiv(threads, blocks_.count), block_tasks);
      shares_ = std::clamp<int64_t>(tasks / copies_, 1, kMaxShares);
    }
  }

  Needs needs() const override {
    if (segments_per_task_ > 0)
      return {.final_tasks = CeilDiv(routing_.segments, segments_per_task_)};
    return {.partial_tasks = blocks_.count * copies_ * shares_,
            .final_tasks = CeilDiv(routing_.segments, segments_per_finish()),
            .workspace_bytes = Accumulators(pass_).Bytes(copies_ * routing_.segments)};
  }

  void RunPartial(int64_t task, const SegmentContext& context) const override {
    const Range block = PartOf(routing_.segments, blocks_.segments, task / shares_ / copies_);
    const int64_t copy = task / shares_ % copies_;
    const Range share = EqualPart(block, task % shares_, shares_);
    const int64_t shift = copy * routing_.segments;
    Accumulators accumulators(pass_);
    accumulators.Place(context.workspace, copies_ * routing_.segments);
    accumulators.Start(share.begin + shift, share, copy == 0);
    ScatterRows(accumulators, EqualPart(PositionsOf(block), copy, copies_), share, shift, context);
  }

  void RunFinal(int64_t task, const SegmentContext& context) const override {
    Accumulators accumulators(pass_);
    if (segments_per_task_ == 0) {
      const Range segments = PartOf(routing_.segments, segments_per_finish(), task);
      accumulators.Place(context.workspace, copies_ * routing_.segments);
      for (int64_t copy = 1; copy < copies_; ++copy) {
        accumulators.Merge(segments.begin, segments.begin + copy * routing_.segments,
                           segments.size());
      }
      return accumulators.Finish(segments.begin, segments, context);
    }
    const Range segments = PartOf(routing_.segments, segments_per_task_, task);
    accumulators.Place(context.scratch.states, segments.size());
    accumulators.Start(0, segments, /*first_copy=*/true);
    ScatterRows(accumulators, PositionsOf(segments), segments, -segments.begin, context);
    for (Range part{0, segments.begin}; part.end < segments.end;) {
      part = {part.end, std::min(segments.end, part.end + segments_per_finish())};
      accumulators.Finish(part.begin - segments.begin, part, context);
    }
  }

 private:
  int64_t segments_per_finish() const { return kMaxColumns / width_; }

  // The positions that lead to the segments, which are whole blocks unless the index is sorted.
  Range PositionsOf(Range segments) const {
    const InputBuffer& index = pass_.index();
    const auto first_of = [&](int64_t segment) {
      if (!routing_.sorted) {
        return std::min(CeilDiv(segment, blocks_.segments) * blocks_.positions,
                        routing_.routed_rows);
      }
      Range candidates{0, routing_.routed_rows};
      while (candidates.size() > 0) {
        const int64_t middle = candidates.begin + candidates.size() / 2;
        candidates = LoadElement<int64_t>(index.dtype, index.data, middle) < segment
                         ? Range{middle + 1, candidates.end}
                         : Range{candidates.begin, middle};
      }
      return candidates.begin;
    };
    return {first_of(segments.begin), first_of(segments.end)};
  }

  // Folds the rows that the positions send to the share, each into the slot `segment + shift`.
  void ScatterRows(const Accumulators& accumulators, Range positions, Range share, int64_t shift,
                   const SegmentContext& context) const {
    constexpr bool kStateless = std::is_same_v<Accumulators, StatelessValues>;
    const InputBuffer& index = pass_.index();
    const bool in_order = pass_.routing().routed_rows == pass_.step().rows;
    const Routing::Axis& axis = routing_.axes.front();
    const bool index_is_slots = kStateless && in_order && SizeOf(index.dtype) == 8 &&
                                routing_.axes.size() == 1 && axis.index_stride == 1 &&
                                routing_.segments_per_index == 1;
    RowScatterer& scatterer = context.scratch.scatterer;
    const int64_t batch = RowsPerScatter(width_);
    for (int64_t first = positions.begin; first < positions.end; first += batch) {
      if (!context.cancellation.Check().ok()) return;
      Window window{first * width_, std::min(batch, positions.end - first), width_, width_};
      const int64_t* slots = scatterer.slots.data();
      if (index_is_slots) {
        slots = reinterpret_cast<const int64_t*>(index.data) + first;
      } else {
        RouteRows(routing_, index, first, window.rows,
                  kStateless && in_order ? nullptr : scatterer.positions.data(),
                  scatterer.slots.data());
      }
      if (shares_ > 1) {
        window.rows = in_order ? KeepShare(share, slots, window.rows, scatterer,
                                           [first](int64_t i) { return first + i; })
                               : KeepShare(share, slots, window.rows, scatterer,
                                           [&](int64_t i) { return scatterer.positions[i]; });
        slots = scatterer.slots.data();
      }
      if (window.rows == 0) continue;
      if (shares_ > 1 || !in_order) {
        window.offset = 0;
        window.list = {std::span(scatterer.positions).first(window.rows), width_};
      }
      accumulators.Add(window, slots, shift, scatterer);
    }
  }

  // Gives the scatterer the rows that are bound for the share, and returns how many there are.
  template <class RowAt>
  static int64_t KeepShare(Range share, const int64_t* segments, int64_t count,
                           RowScatterer& scatterer, RowAt row_at) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t segment = segments[i];
      scatterer.slots[kept] = segment;
      scatterer.positions[kept] = row_at(i);
      // One unsigned comparison, since a branch would be a coin toss.
      kept += static_cast<uint64_t>(segment - share.begin) < static_cast<uint64_t>(share.size());
    }
    return kept;
  }

  const SegmentPass pass_;
  const Routing routing_;
  const Blocks blocks_;
  const int64_t width_;
  int64_t segments_per_task_ = 0;  // 0 if the cells are in the workspace.
  int64_t copies_ = 1;
  int64_t shares_ = 1;
};

}  // namespace

bool SuitsScattering(const SegmentPass& pass, Loops loops) {
  const SegmentStep& step = pass.step();
  const Routing& routing = pass.routing();
  const bool stateless = loops == Loops::kStateless;
  if (routing.routed_rows == 0 || step.inner > (stateless ? kMaxColumns : kMaxWidth)) return false;
  // Rows are numbered through the slabs here, which is good only for breaking ties.
  if (!stateless && step.outer > 1 && step.self < 0) return false;
  const int64_t average = routing.routed_rows / routing.segments;
  if (routing.sorted && average >= (stateless ? kMaxStatelessSortedRows : kMaxSortedRows))
    return false;
  if (routing.sorted && step.outer == 1) return true;
  const Blocks blocks(RoutingOfAllSlabs(pass));
  const int64_t scratch_cells =
      stateless ? StatelessValues::kScratchCells : FamilyStates::kScratchCells;
  if (blocks.count > 1 && blocks.segments * step.inner <= scratch_cells) return true;
  if (stateless) return step.inner <= kMaxStatelessWidth;
  return routing.routed_rows >= std::max(kMinRows, routing.segments * step.inner);
}

std::unique_ptr<SegmentSchedule> ScatterSchedule(const SegmentPass& pass, Loops loops,
                                                 int threads) {
  if (loops == Loops::kStateless)
    return std::make_unique<Scattered<StatelessValues>>(pass, threads);
  return std::make_unique<Scattered<FamilyStates>>(pass, threads);
}

}  // namespace tdreduce::cpu
