#include "engine/cpu/segment/pass.h"

#include <cstring>

#include "engine/cpu/kernels/state_arrays.h"
#include "engine/cpu/simd/convert.h"
#include "engine/stats/families.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

template <class F>
int64_t ListEmpty(const typename F::State* states, Range cells, int64_t* list) {
  int64_t count = 0;
  for (int64_t i = 0; i < cells.size(); ++i) {
    list[count] = cells.begin + i;
    count += F::IsEmpty(states[i]) ? 1 : 0;
  }
  return count;
}

// Puts each of `count` elements before the samples of its state.
template <class F>
void Prepend(DType dtype, const std::byte* elements, int64_t count, const Statistic statistic,
             typename F::State* states) {
  using Input = typename F::Input;
  Input values[kMaxColumns];
  WidenerFor(dtype, std::is_integral_v<Input> ? TileType::kInt64 : TileType::kDouble)(
      elements, count, values);
  if constexpr (std::is_same_v<F, Sum>) {
    // Only float64 sums can be at another scale, or need their rounding errors.
    if (dtype != DType::kFloat64) {
      for (int64_t i = 0; i < count; ++i) {
        states[i].total.high += values[i];
        states[i].count += 1;
      }
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    // No row has a position below 0, so the element wins a tie.
    states[i] = F::Merge(F::Of(values[i], 1, /*position=*/0, statistic), states[i], statistic);
  }
}

}  // namespace

int64_t SegmentPass::StatesBytes(int64_t count) const {
  int64_t bytes = 0;
  for (const int32_t i : statistics_) bytes += count * StateBytes(step_->statistics[i].family);
  return bytes;
}

Targets SegmentPass::StatesIn(std::byte* memory, int64_t count, int64_t first) const {
  Targets targets;
  for (const int32_t i : statistics_) {
    const int64_t bytes = StateBytes(step_->statistics[i].family);
    targets.push_back({&step_->statistics[i], memory + first * bytes});
    memory += count * bytes;
  }
  return targets;
}

void SegmentPass::Finish(const Targets& targets, Range cells, std::byte* output_block) const {
  // A step with a `self` has one statistic and leaves no element out, so the cells that received
  // nothing are those with an empty state.
  int64_t untouched[kMaxColumns];
  int64_t untouched_count = 0;
  if (step_->self >= 0) {
    const InputBuffer& self = stage_->inputs[step_->self];
    const Statistic& statistic = *targets.front().statistic;
    VisitFamily(statistic.family, [&]<class F>(F) {
      auto* states = reinterpret_cast<typename F::State*>(targets.front().states);
      untouched_count = ListEmpty<F>(states, cells, untouched);
      if (!step_->include_self) return;
      Prepend<F>(self.dtype, self.data + cells.begin * SizeOf(self.dtype), cells.size(), statistic,
                 states);
    });
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    for (const StepSink& sink : step_->sinks) {
      if (sink.statistic != statistics_[i]) continue;
      const OutputBuffer& output = stage_->outputs[sink.output];
      FinalizeStates(*targets[i].statistic, sink.finish, targets[i].states, cells.size(),
                     output.dtype,
                     output_block + output.offset + cells.begin * SizeOf(output.dtype));
    }
  }
  if (untouched_count == 0) return;
  const OutputBuffer& output = stage_->outputs[step_->sinks.front().output];
  VisitDType(output.dtype, [&]<class T>(T) {
    const auto* from = reinterpret_cast<const T*>(stage_->inputs[step_->self].data);
    auto* to = reinterpret_cast<T*>(output_block + output.offset);
    for (int64_t i = 0; i < untouched_count; ++i) to[untouched[i]] = from[untouched[i]];
  });
}

void SegmentPass::KeepSelf(Range cells, std::byte* output_block) const {
  const OutputBuffer& output = stage_->outputs[step_->sinks.front().output];
  const int64_t size = SizeOf(output.dtype);
  std::memcpy(output_block + output.offset + cells.begin * size,
              stage_->inputs[step_->self].data + cells.begin * size, cells.size() * size);
}

void Clear(const Targets& targets, int64_t count) {
  for (const Target& target : targets) ClearStates(*target.statistic, target.states, count);
}

void Merge(const Targets& targets, const Targets& later, int64_t count) {
  for (size_t i = 0; i < targets.size(); ++i) {
    MergeStates(*targets[i].statistic, targets[i].states, later[i].states, count);
  }
}

}  // namespace tdreduce::cpu
