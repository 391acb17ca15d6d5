#include <algorithm>
#include <utility>

#include "engine/cpu/segment/schedule.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

// Beyond this, the average segment is large enough for the SIMD kernels.
constexpr int64_t kMaxElementsPerSegment = 32;

class Slabs : public SegmentSchedule {
 public:
  explicit Slabs(SegmentJob job) : job_(std::move(job)) {
    const SegmentStep& step = job_.step();
    const int64_t slab_size = std::max(step.rows, job_.routing().segments) * step.inner;
    slabs_per_deal_ = std::min(step.outer, kMaxColumns / slab_size);
    slabs_per_task_ = RoundUp(kTaskElements / slab_size, slabs_per_deal_);
  }

  Needs needs() const override {
    return {.final_tasks = CeilDiv(job_.step().outer, slabs_per_task_)};
  }

  void RunFinal(int64_t task, const SegmentContext& context) const override {
    const SegmentStep& step = job_.step();
    const int64_t segments = job_.routing().segments;
    Dealer& dealer = context.scratch.dealer;
    RouteRows(job_.routing(), job_.index(), 0, step.rows, dealer.positions.data(),
              dealer.slots.data());
    for (int64_t row = step.rows; row < slabs_per_deal_ * step.rows; ++row) {
      dealer.positions[row] = dealer.positions[row - step.rows];
      dealer.slots[row] = dealer.slots[row - step.rows] + segments;
    }
    const Targets targets = job_.StatesIn(context.scratch.states, kMaxColumns);
    const int64_t end = std::min(step.outer, (task + 1) * slabs_per_task_);
    for (int64_t first = task * slabs_per_task_; first < end; first += slabs_per_deal_) {
      const int64_t slabs = std::min(slabs_per_deal_, end - first);
      const Range cells{first * segments * step.inner, (first + slabs) * segments * step.inner};
      Clear(targets, cells.size());
      dealer.Deal(job_, {first * step.rows * step.inner, slabs * step.rows, step.inner, step.inner},
                  targets);
      job_.Finish(targets, cells, context.output_block);
    }
  }

 private:
  const SegmentJob job_;
  int64_t slabs_per_deal_;
  int64_t slabs_per_task_;
};

}  // namespace

bool SuitsSlabs(const SegmentJob& job) {
  static_assert(kMaxColumns <= Dealer::kMaxRows);
  const SegmentStep& step = job.step();
  const Routing& routing = job.routing();
  return step.rows > 0 && routing.routed_rows == step.rows &&
         std::max(step.rows, routing.segments) * step.inner <= kMaxColumns &&
         step.rows * step.inner <= kMaxElementsPerSegment * routing.segments;
}

std::unique_ptr<SegmentSchedule> SlabSchedule(const SegmentJob& job) {
  return std::make_unique<Slabs>(job);
}

}  // namespace tdreduce::cpu
