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
  explicit Slabs(SegmentPass pass) : pass_(std::move(pass)) {
    const SegmentStep& step = pass_.step();
    const int64_t slab_size = std::max(step.rows, pass_.routing().segments) * step.inner;
    slabs_per_scatter_ = std::min(step.outer, kMaxColumns / slab_size);
    slabs_per_task_ = RoundUp(kTaskElements / slab_size, slabs_per_scatter_);
  }

  Needs needs() const override {
    return {.final_tasks = CeilDiv(pass_.step().outer, slabs_per_task_)};
  }

  void RunFinal(int64_t task, const SegmentContext& context) const override {
    const SegmentStep& step = pass_.step();
    const int64_t segments = pass_.routing().segments;
    RowScatterer& scatterer = context.scratch.scatterer;
    RouteRows(pass_.routing(), pass_.index(), 0, step.rows, scatterer.positions.data(),
              scatterer.slots.data());
    for (int64_t row = step.rows; row < slabs_per_scatter_ * step.rows; ++row) {
      scatterer.positions[row] = scatterer.positions[row - step.rows];
      scatterer.slots[row] = scatterer.slots[row - step.rows] + segments;
    }
    const Targets targets = pass_.StatesIn(context.scratch.states, kMaxColumns);
    const int64_t end = std::min(step.outer, (task + 1) * slabs_per_task_);
    for (int64_t first = task * slabs_per_task_; first < end; first += slabs_per_scatter_) {
      const int64_t slabs = std::min(slabs_per_scatter_, end - first);
      const Range cells{first * segments * step.inner, (first + slabs) * segments * step.inner};
      Clear(targets, cells.size());
      scatterer.Scatter(pass_,
                        {first * step.rows * step.inner, slabs * step.rows, step.inner, step.inner},
                        targets);
      pass_.Finish(targets, cells, context.output_block);
    }
  }

 private:
  const SegmentPass pass_;
  int64_t slabs_per_scatter_;
  int64_t slabs_per_task_;
};

}  // namespace

bool SuitsSlabs(const SegmentPass& pass) {
  static_assert(kMaxColumns <= RowScatterer::kMaxRows);
  const SegmentStep& step = pass.step();
  const Routing& routing = pass.routing();
  return step.rows > 0 && routing.routed_rows == step.rows &&
         std::max(step.rows, routing.segments) * step.inner <= kMaxColumns &&
         step.rows * step.inner <= kMaxElementsPerSegment * routing.segments;
}

std::unique_ptr<SegmentSchedule> SlabSchedule(const SegmentPass& pass) {
  return std::make_unique<Slabs>(pass);
}

}  // namespace tdreduce::cpu
