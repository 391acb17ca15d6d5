#include "engine/cpu/shortcuts/few_samples.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/cpu/shortcuts/switch.h"
#include "engine/cpu/simd/tile.h"
#include "engine/stats/families.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/shortcuts/few_samples.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/extreme-inl.h"
#include "engine/cpu/simd/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Calls `use(part, x)` on vector `part` of each sample of kMaxLanes cells. Those of one cell lie at
// the `offsets`, or side by side if kAdjacent gives their number. A cache line is read in one go,
// since rows that lie a power of two apart evict each other.
template <int kAdjacent, class D, class Use>
HWY_INLINE void ForEachSample(D tag, const float* cell, std::span<const int64_t> offsets, Use use) {
  constexpr int64_t kN = hn::MaxLanes(D());
  if constexpr (kAdjacent == 0) {
    for (const int64_t offset : offsets) {
      TDREDUCE_UNROLL for (int64_t part = 0; part < kMaxLanes / kN; ++part) {
        use(part, hn::LoadU(tag, cell + offset + part * kN));
      }
    }
  } else {
    TDREDUCE_UNROLL for (int64_t part = 0; part < kMaxLanes / kN; ++part, cell += kAdjacent * kN) {
      hn::Vec<D> x[4];
      if constexpr (kAdjacent == 2) hn::LoadInterleaved2(tag, cell, x[0], x[1]);
      if constexpr (kAdjacent == 3) hn::LoadInterleaved3(tag, cell, x[0], x[1], x[2]);
      if constexpr (kAdjacent == 4) hn::LoadInterleaved4(tag, cell, x[0], x[1], x[2], x[3]);
      TDREDUCE_UNROLL for (int k = 0; k < kAdjacent; ++k) use(part, x[k]);
    }
  }
}

// There are at least kMaxLanes cells. The last so many overlap those before them.
template <int kAdjacent>
HWY_FLATTEN void Reduce(const Statistic& statistic, Finish::Kind kind, const float* first,
                        std::span<const int64_t> offsets, std::span<float> results) {
  const int64_t cells = std::ssize(results);
  const auto sweep = [&](auto reduce) HWY_ATTR {
    // Only for adjacent samples: the processor follows a few rows of columns well by itself.
    Prefetcher input(std::as_bytes(std::span(first, kAdjacent * cells)), CeilDiv(cells, kMaxLanes),
                     /*lead=*/8 << 10);
    for (int64_t next = 0; next < cells; next += kMaxLanes) {
      input.Step<kAdjacent * kMaxLanes * sizeof(float)>();
      const int64_t i = std::min(next, cells - kMaxLanes);
      reduce(first + i * std::max(kAdjacent, 1), results.data() + i);
    }
  };

  if (statistic.family == Family::kExtremum) {
    const RealExtreme<float, false> extreme(statistic, 0);
    return sweep([&](const float* cell, float* result) HWY_ATTR {
      constexpr int64_t kParts = kMaxLanes / kLanes<float>;
      Vector<float> slots[kParts][2];
      TDREDUCE_UNROLL for (int64_t part = 0; part < kParts; ++part) extreme.Reset(slots[part]);
      ForEachSample<kAdjacent>(Tag<float>(), cell, offsets, [&](int64_t part, auto x) HWY_ATTR {
        extreme.Add(slots[part], Batch<float, false>{x});
      });
      TDREDUCE_UNROLL for (int64_t part = 0; part < kParts; ++part) {
        StoreAs(extreme.ValueOf(slots[part]), result + part * kLanes<float>);
      }
    });
  }
  const size_t count = kind == Finish::kMean ? offsets.size() : 1;
  const auto divisor = Splat<double>(static_cast<double>(count));
  const auto reciprocal = Splat<double>(1) / divisor;
  const bool reciprocal_is_exact = std::has_single_bit(count);
  sweep([&](const float* cell, float* result) HWY_ATTR {
    constexpr int64_t kParts = kMaxLanes / kLanes<double>;
    Vector<double> totals[kParts];
    TDREDUCE_UNROLL for (int64_t part = 0; part < kParts; ++part) totals[part] = Splat<double>(0);
    ForEachSample<kAdjacent>(
        hn::Rebind<float, Tag<double>>(), cell, offsets, [&](int64_t part, auto x) HWY_ATTR {
          totals[part] = AddByMultiplier(totals[part], hn::PromoteTo(Tag<double>(), x));
        });
    TDREDUCE_UNROLL for (int64_t part = 0; part < kParts; ++part) {
      StoreAs(reciprocal_is_exact ? totals[part] * reciprocal : totals[part] / divisor,
              result + part * kLanes<double>);
    }
  });
}

void ReduceRun(const Statistic& statistic, Finish::Kind kind, const float* first,
               std::span<const int64_t> offsets, bool adjacent, std::span<float> results) {
  const auto reduce = !adjacent             ? Reduce<0>
                      : offsets.size() == 2 ? Reduce<2>
                      : offsets.size() == 3 ? Reduce<3>
                                            : Reduce<4>;
  reduce(statistic, kind, first, offsets, results);
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {
namespace {

constexpr int64_t kMaxSamples = 16;
constexpr int64_t kMaxAdjacentSamples = 4;
// Shorter runs of cells cost more to find than to reduce.
constexpr int64_t kMinRun = 4 * kMaxLanes;

// Few enough that a task's input stays in cache from one sink to the next.
constexpr int64_t kTaskElements = 1 << 15;

HWY_EXPORT(ReduceRun);

int64_t CellsPerTask(const ReduceStep& step) { return kTaskElements / step.samples; }

// The first cell of a task. It is moved so as to leave a whole vector on each side in its run.
int64_t CutBefore(const ReduceStep& step, int64_t task) {
  const int64_t run = Innermost(step.sources.front().layout.kept).size;
  const int64_t cut = std::min(task * CellsPerTask(step), step.cells);
  const int64_t within = cut % run;
  return cut - within + (within < kMaxLanes ? 0 : std::min(within, run - kMaxLanes));
}

}  // namespace

bool HasFewSamples(const Stage& stage, const ReduceStep& step) {
  if (!ShortcutsEnabled() || step.sources.size() != 1 || step.samples > kMaxSamples) return false;
  const StepSource& source = step.sources.front();
  const Layout& layout = source.layout;
  const InputBuffer& input = stage.inputs[source.input];
  const auto is_plain = [&](const StepSink& sink) {
    const Statistic& statistic = step.statistics[sink.statistic];
    const Finish& finish = sink.finish;
    return (statistic.family == Family::kSum || statistic.family == Family::kExtremum) &&
           statistic.term == Term::kValue && !statistic.skip_nan && !statistic.precise &&
           !statistic.positioned &&
           (finish.kind == Finish::kValue || finish.kind == Finish::kMean) &&
           stage.outputs[sink.output].dtype == DType::kFloat32;
  };
  return input.dtype == DType::kFloat32 && !source.mask.present() && !source.weights.present() &&
         Innermost(layout.kept).size >= kMinRun &&
         (!layout.reduces_innermost() ||
          (layout.reduced.size() == 1 && layout.samples <= kMaxAdjacentSamples)) &&
         std::ranges::all_of(step.sinks, is_plain);
}

int64_t FewSamplesTasks(const ReduceStep& step) { return CeilDiv(step.cells, CellsPerTask(step)); }

void ReduceFewSamples(const Stage& stage, const ReduceStep& step, int64_t task,
                      std::byte* output_block) {
  const Range cells{CutBefore(step, task), CutBefore(step, task + 1)};
  const StepSource& source = step.sources.front();
  const Layout& layout = source.layout;
  const auto* elements = reinterpret_cast<const float*>(stage.inputs[source.input].data);
  std::array<int64_t, kMaxSamples> offsets;
  FillOffsets(layout.reduced, {0, step.samples}, offsets.data());
  for (Range run{0, cells.begin}; run.end < cells.end;) {
    run = PieceAt(layout.kept, run.end, cells);
    for (const StepSink& sink : step.sinks) {
      auto* output = reinterpret_cast<float*>(output_block + stage.outputs[sink.output].offset);
      HWY_DYNAMIC_DISPATCH(ReduceRun)
      (step.statistics[sink.statistic], sink.finish.kind,
       elements + OffsetOf(layout.kept, run.begin), std::span(offsets).first(step.samples),
       layout.reduces_innermost(), std::span(output + run.begin, run.size()));
    }
  }
}

}  // namespace tdreduce::cpu
#endif
