#include <algorithm>
#include <utility>

#include "engine/cpu/segments/schedule.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

// With more elements for each index value, sorting and the SIMD kernels win.
constexpr int64_t kMaxElementsPerRow = 4;
// Fewer rows are sorted in cache, once for all leaves, and need no states in the workspace.
constexpr int64_t kMinRows = 8192;
// A copy of the states is cleared and merged, which costs about as much as two rows per segment.
constexpr int64_t kMinRowsPerSegment = 32;
constexpr int64_t kMaxCopies = 64;
// Each share of the segments reads the whole index of its copy.
constexpr int64_t kMaxShares = 8;

// The rows are split evenly between the copies. Where there are more threads than copies, each
// takes a share of a copy's segments: that changes no cell's order, so it may follow the threads.
class PrivateStates : public SegmentSchedule {
 public:
  PrivateStates(SegmentJob job, int threads) : job_(std::move(job)) {
    const Routing& routing = job_.routing();
    const int64_t tasks = CeilDiv(job_.elements(), kTaskElements);
    copies_ = std::clamp<int64_t>(routing.routed_rows / routing.segments / kMinRowsPerSegment, 1,
                                  std::min(tasks, kMaxCopies));
    shares_ = std::clamp<int64_t>(std::min<int64_t>(threads, tasks) / copies_, 1, kMaxShares);
  }

  Needs needs() const override {
    return {.partial_tasks = copies_ * shares_,
            .final_tasks = CeilDiv(job_.cells(), kMaxColumns),
            .workspace_bytes = job_.StatesBytes(copies_ * job_.cells())};
  }

  void RunPartial(int64_t task, const SegmentContext& context) const override {
    const SegmentStep& step = job_.step();
    const Routing& routing = job_.routing();
    const int64_t copy = task / shares_;
    const Range routes = PartOf(routing.routed_rows, copy, copies_);
    const Range share = PartOf(routing.segments, task % shares_, shares_);
    absl::InlinedVector<Targets, kMaxElementsPerRow> slabs;
    for (int64_t outer = 0; outer < step.outer; ++outer) {
      const int64_t first_cell = outer * routing.segments * step.inner;
      Clear(States(context, copy, first_cell + share.begin * step.inner),
            share.size() * step.inner);
      slabs.push_back(States(context, copy, first_cell));
    }

    Dealer& dealer = context.scratch.dealer;
    const int64_t batch = RowsPerDeal(step.inner);
    for (int64_t first = routes.begin; first < routes.end; first += batch) {
      if (!context.cancellation.Check().ok()) return;
      int64_t count = std::min(batch, routes.end - first);
      RouteRows(routing, job_.index(), first, count, dealer.positions.data(), dealer.slots.data());
      if (shares_ > 1) count = KeepShare(share, count, dealer);
      for (int64_t outer = 0; outer < step.outer && count > 0; ++outer) {
        dealer.Deal(job_, WindowOf(outer, std::span(dealer.positions).first(count)), slabs[outer],
                    IndexAt(first + batch, batch));
      }
    }
  }

  void RunFinal(int64_t task, const SegmentContext& context) const override {
    const Range cells{task * kMaxColumns, std::min(job_.cells(), (task + 1) * kMaxColumns)};
    const Targets targets = States(context, 0, cells.begin);
    for (int64_t copy = 1; copy < copies_; ++copy) {
      Merge(targets, States(context, copy, cells.begin), cells.size());
    }
    job_.Finish(targets, cells, context.output_block);
  }

 private:
  static Range PartOf(int64_t total, int64_t part, int64_t parts) {
    return {total * part / parts, total * (part + 1) / parts};
  }

  // Moves the rows bound for the share to the front, and returns how many there are.
  static int64_t KeepShare(Range share, int64_t count, Dealer& dealer) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t segment = dealer.slots[i];
      dealer.slots[kept] = segment;
      dealer.positions[kept] = dealer.positions[i];
      // One unsigned comparison, since a branch would be a coin toss.
      kept += static_cast<uint64_t>(segment - share.begin) < static_cast<uint64_t>(share.size());
    }
    return kept;
  }

  // The part of the index that these positions read, unless it is broadcast.
  std::span<const std::byte> IndexAt(int64_t first, int64_t count) const {
    const InputBuffer& index = job_.index();
    if (index.elements != job_.routing().routed_rows || first + count > index.elements) return {};
    return {index.data + first * SizeOf(index.dtype),
            static_cast<size_t>(count * SizeOf(index.dtype))};
  }

  // The rows increase.
  Window WindowOf(int64_t outer, std::span<const int64_t> rows) const {
    const int64_t inner = job_.step().inner;
    Window window{outer * job_.step().rows * inner, std::ssize(rows), inner, inner};
    if (rows.back() - rows.front() + 1 == window.rows) {
      window.offset += rows.front() * inner;
    } else {
      window.list = {rows, inner};
    }
    return window;
  }

  Targets States(const SegmentContext& context, int64_t copy, int64_t cell) const {
    return job_.StatesIn(context.workspace, copies_ * job_.cells(), copy * job_.cells() + cell);
  }

  const SegmentJob job_;
  int64_t copies_;
  int64_t shares_;
};

}  // namespace

bool SuitsPrivateStates(const SegmentJob& job) {
  const Routing& routing = job.routing();
  const int64_t per_row = job.step().outer * job.step().inner;
  return !routing.sorted && per_row <= kMaxElementsPerRow &&
         routing.routed_rows >= std::max(kMinRows, job.cells());
}

std::unique_ptr<SegmentSchedule> PrivateStatesSchedule(const SegmentJob& job, int threads) {
  return std::make_unique<PrivateStates>(job, threads);
}

}  // namespace tdreduce::cpu
