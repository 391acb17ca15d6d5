#include <algorithm>
#include <type_traits>
#include <utility>

#include "engine/cpu/segments/schedule.h"
#include "engine/stats/sum.h"
#include "engine/support/arithmetic.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

// With more elements for each index value, sorting and the SIMD kernels win.
constexpr int64_t kMaxElementsPerRow = 2;
constexpr int64_t kMaxPlainElementsPerRow = 8;
// Fewer rows are sorted in cache, once for all leaves, and need no states in the workspace.
constexpr int64_t kMinRows = 8192;
// A copy of the states is cleared and merged, which costs about as much as two rows per segment.
constexpr int64_t kMinRowsPerSegment = 32;
constexpr int64_t kMaxCopies = 64;
// Each share of the segments reads the whole index of its copy.
constexpr int64_t kMaxShares = 8;

// The two kinds of private copy. Each has `count` states in the workspace, numbered through.
struct FamilyStates {
  static int64_t Bytes(const SegmentJob& job, int64_t count) { return job.StatesBytes(count); }

  Targets At(int64_t first) const { return job.StatesIn(context.workspace, count, first); }
  void ClearAt(int64_t first, int64_t size) const { Clear(At(first), size); }

  // Merges all copies of the cells.
  Targets Collect(Range cells) const {
    const Targets targets = At(cells.begin);
    for (int64_t first = cells.begin + job.cells(); first < count; first += job.cells()) {
      Merge(targets, At(first), cells.size());
    }
    return targets;
  }

  const SegmentJob& job;
  const SegmentContext& context;
  int64_t count;
};

struct PlainTotals {
  static int64_t Bytes(const SegmentJob&, int64_t count) { return count * sizeof(PlainTotal); }

  PlainTotal* At(int64_t first) const {
    return reinterpret_cast<PlainTotal*>(context.workspace) + first;
  }
  void ClearAt(int64_t first, int64_t size) const { std::fill_n(At(first), size, PlainTotal()); }

  Targets Collect(Range cells) const {
    const Targets targets = job.StatesIn(context.scratch.states, kMaxColumns);
    Clear(targets, cells.size());
    auto* states = reinterpret_cast<Sum::State*>(targets.front().states);
    for (int64_t first = cells.begin; first < count; first += job.cells()) {
      const PlainTotal* totals = At(first);
      for (int64_t i = 0; i < cells.size(); ++i) {
        states[i].total.high += totals[i].total;
        states[i].count += totals[i].count;
      }
    }
    return targets;
  }

  const SegmentJob& job;
  const SegmentContext& context;
  int64_t count;
};

// Whether the job sends float32 element r to cell index[r].
bool IsHistogram(const SegmentJob& job) {
  const Routing& routing = job.routing();
  const Routing::Axis& axis = routing.axes.front();
  return job.input().dtype == DType::kFloat32 && job.cells() == routing.segments &&
         routing.axes.size() == 1 && axis.index_stride == 1 && axis.row_stride == 1 &&
         axis.segment_stride == 0 && routing.segments_per_index == 1;
}

// What routing and dealing come to for such a job, in a third of the instructions.
void AddToHistogram(const SegmentJob& job, Range rows, PlainTotal* totals) {
  VisitDType(job.index().dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const auto* index = reinterpret_cast<const T*>(job.index().data);
      const auto* values = reinterpret_cast<const float*>(job.input().data);
      for (int64_t row = rows.begin, end = rows.end; row < end; ++row) {
        totals[index[row]].Add(values[row]);
      }
    }
  });
}

// The rows are split evenly between the copies. Where there are more threads than copies, each
// takes a share of a copy's segments: that changes no cell's order, so it may follow the threads.
template <class States>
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
            .workspace_bytes = States::Bytes(job_, copies_ * job_.cells())};
  }

  void RunPartial(int64_t task, const SegmentContext& context) const override {
    const SegmentStep& step = job_.step();
    const Routing& routing = job_.routing();
    const int64_t copy = task / shares_;
    const Range routes = EqualPart(routing.routed_rows, copy, copies_);
    const Range share = EqualPart(routing.segments, task % shares_, shares_);
    const States states{job_, context, copies_ * job_.cells()};
    const auto first_state = [&](int64_t outer) {
      return copy * job_.cells() + outer * routing.segments * step.inner;
    };
    for (int64_t outer = 0; outer < step.outer; ++outer) {
      states.ClearAt(first_state(outer) + share.begin * step.inner, share.size() * step.inner);
    }

    Dealer& dealer = context.scratch.dealer;
    const int64_t batch = RowsPerDeal(step.inner);
    for (int64_t first = routes.begin; first < routes.end; first += batch) {
      if (!context.cancellation.Check().ok()) return;
      int64_t count = std::min(batch, routes.end - first);
      if constexpr (std::is_same_v<States, PlainTotals>) {
        if (shares_ == 1 && IsHistogram(job_)) {
          AddToHistogram(job_, {first, first + count}, states.At(first_state(0)));
          continue;
        }
      }
      RouteRows(routing, job_.index(), first, count, dealer.positions.data(), dealer.slots.data());
      if (shares_ > 1) count = KeepShare(share, count, dealer);
      for (int64_t outer = 0; outer < step.outer && count > 0; ++outer) {
        dealer.Deal(job_, WindowOf(outer, std::span(dealer.positions).first(count)),
                    states.At(first_state(outer)), IndexAt(first + batch, batch));
      }
    }
  }

  void RunFinal(int64_t task, const SegmentContext& context) const override {
    const Range cells{task * kMaxColumns, std::min(job_.cells(), (task + 1) * kMaxColumns)};
    const States states{job_, context, copies_ * job_.cells()};
    job_.Finish(states.Collect(cells), cells, context.output_block);
  }

 private:
  static Range EqualPart(int64_t total, int64_t part, int64_t parts) {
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

  const SegmentJob job_;
  int64_t copies_;
  int64_t shares_;
};

}  // namespace

bool SuitsPrivateStates(const SegmentJob& job, Loops loops) {
  const Routing& routing = job.routing();
  const int64_t per_row = job.step().outer * job.step().inner;
  return !routing.sorted &&
         per_row <= (loops == Loops::kPlainSum ? kMaxPlainElementsPerRow : kMaxElementsPerRow) &&
         routing.routed_rows >= std::max(kMinRows, job.cells());
}

std::unique_ptr<SegmentSchedule> PrivateStatesSchedule(const SegmentJob& job, Loops loops,
                                                       int threads) {
  if (loops == Loops::kPlainSum) return std::make_unique<PrivateStates<PlainTotals>>(job, threads);
  return std::make_unique<PrivateStates<FamilyStates>>(job, threads);
}

}  // namespace tdreduce::cpu
