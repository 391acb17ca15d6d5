#include "engine/cpu/shortcuts/summary.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "engine/cpu/runtime/stream_prefetcher.h"
#include "engine/cpu/shortcuts/switch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/shortcuts/summary.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/extreme-inl.h"
#include "engine/cpu/kernels/passes-inl.h"
#include "engine/cpu/kernels/real_sum-inl.h"
#include "engine/cpu/kernels/shifted_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

using Spread = ShiftedSums<float, false>;
using Extreme = RealExtreme<float, false>;

// A sum that uses the adders. Down columns the moments keep the multipliers busy, so
// AddByMultiplier would slow it.
struct Total : ValueSum<float, false> {
  Total() : RealSum({}, 0) {}
  static void Add(V* slots, const auto& batch) {
    slots[kHigh] = slots[kHigh] + batch.KeptOrZero(batch.x);
  }
};

// An Extreme that overlooks NaN. Those are sought only where the total is NaN.
template <bool kSmallest>
struct Bound : AccumulatorBase<Extremum, float, float, false> {
  static constexpr int kSlots = 1;

  static void Reset(V* slots) { slots[Extreme::kBest] = Splat<float>(Extreme::kLowest); }
  static void Add(V* slots, const auto& batch) {
    const V key =
        batch.KeptOr(kSmallest ? hn::Neg(batch.x) : batch.x, Splat<float>(Extreme::kLowest));
    Combine(slots, &key);
  }
  static void Combine(V* slots, const V* other) {
    slots[Extreme::kBest] = hn::Max(slots[Extreme::kBest], other[Extreme::kBest]);
  }
};

HWY_INLINE float* SawNaN(SummaryKernel::Lanes lanes, SummaryKernel::Part part) {
  return Slots<Extreme>::In(*lanes[part], Extreme::kSawNaN);
}

HWY_INLINE const double* Totals(SummaryKernel::Lanes lanes) {
  return Slots<Total>::In(*lanes[SummaryKernel::kSum], Total::kHigh);
}

template <class Accumulator>
HWY_INLINE RowPass<Accumulator> StartRow(const Accumulator& accumulator, float first) {
  Slots<Accumulator> slots{};
  accumulator.Start(slots.v, Splat<typename Accumulator::Lane>(first));
  return {accumulator, slots};
}

template <class Accumulator>
HWY_INLINE void EndRow(RowPass<Accumulator>& pass, const Tile& tile, int64_t row, int64_t i,
                       ColumnLanes& lanes) {
  using S = Slots<Accumulator>;
  S totals;
  pass.End(tile, row, i, tile.width, totals);
  TDREDUCE_UNROLL for (int s = 0; s < S::kSlots; ++s) {
    S::In(lanes, s)[row] = hn::GetLane(totals.v[s]);
  }
}

HWY_INLINE bool HasNaN(const float* row, int64_t width) {
  int64_t i = 0;
  for (; i + kLanes<float> <= width; i += kLanes<float>) {
    if (!hn::AllFalse(Tag<float>(), hn::IsNaN(LoadAs<float>(row + i)))) return true;
  }
  return std::any_of(row + i, row + width, [](float x) { return std::isnan(x); });
}

HWY_FLATTEN void AddRows(const Tile& given, SummaryKernel::Lanes lanes) {
  constexpr int64_t kBlock = RowPass<Total>::kBlock;
  static_assert(RowPass<Spread>::kBlock == kBlock && RowPass<Extreme>::kBlock == kBlock);
  const Tile tile = given;  // Stores cannot alias a copy.
  // A row takes two loops, since the slots of all four would not fit in 16 registers.
  StreamPrefetcher prefetcher(tile, 2 * tile.rows * std::max<int64_t>(tile.width / kBlock, 1));
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* const values = Slots<Total>::At(tile, row, 0);
    const auto sweep = [&](auto&... passes) HWY_ATTR {
      for (int64_t i = 0; i + kBlock <= tile.width; i += kBlock) {
        prefetcher.Step();
        (passes.AddBlock(tile, row, i), ...);
      }
    };
    const int64_t end = tile.width / kBlock * kBlock;
    auto moments = StartRow(Spread({}, 0), *values);
    sweep(moments);
    EndRow(moments, tile, row, end, *lanes[SummaryKernel::kMoments]);
    auto sum = StartRow(ValueSum<float, false>({}, 0), *values);
    auto minimum = StartRow(Bound<true>(), *values);
    auto maximum = StartRow(Bound<false>(), *values);
    sweep(sum, minimum, maximum);
    EndRow(sum, tile, row, end, *lanes[SummaryKernel::kSum]);
    EndRow(minimum, tile, row, end, *lanes[SummaryKernel::kMinimum]);
    EndRow(maximum, tile, row, end, *lanes[SummaryKernel::kMaximum]);
    const bool has_nan = std::isnan(Totals(lanes)[row]) && HasNaN(values, tile.width);
    SawNaN(lanes, SummaryKernel::kMinimum)[row] = has_nan ? 1 : 0;
    SawNaN(lanes, SummaryKernel::kMaximum)[row] = has_nan ? 1 : 0;
  }
}

HWY_NOINLINE void NoteNaNs(const Tile& tile, SummaryKernel::Lanes lanes) {
  constexpr Tag<float> kTag;
  for (int64_t column = 0; column < tile.width; column += kLanes<float>) {
    auto saw = hn::Load(kTag, SawNaN(lanes, SummaryKernel::kMinimum) + column);
    for (int64_t row = 0; row < tile.rows; ++row) {
      const auto x = LoadAs<float>(Slots<Total>::At(tile, row, column));
      saw = hn::Or(saw, hn::VecFromMask(kTag, hn::IsNaN(x)));
    }
    hn::Store(saw, kTag, SawNaN(lanes, SummaryKernel::kMinimum) + column);
    hn::Store(saw, kTag, SawNaN(lanes, SummaryKernel::kMaximum) + column);
  }
}

HWY_FLATTEN void AddColumns(const Tile& given, SummaryKernel::Lanes lanes) {
  const Tile tile = given;
  const int64_t rows_before = lanes.front()->rows;
  if (rows_before == 0) {
    std::fill_n(SawNaN(lanes, SummaryKernel::kMinimum), tile.width, 0);
    std::fill_n(SawNaN(lanes, SummaryKernel::kMaximum), tile.width, 0);
  }
  StreamPrefetcher prefetcher(tile, CeilDiv(tile.width, kLanes<float>));
  auto all_totals = Splat<double>(0);
  for (int64_t column = 0; column < tile.width; column += kLanes<float>) {
    prefetcher.Step();
    PrefetchBelow<float>(tile, column);
    const auto down = [&](SummaryKernel::Part part, const auto& accumulator,
                          int64_t shift) HWY_ATTR {
      return ColumnPass(accumulator, *lanes[part], 0, rows_before, tile, column + shift);
    };
    // A vector of floats makes two of doubles. With single lanes, the two do the same.
    constexpr int64_t kHalf = kLanes<float> / 2;
    SweepColumns(tile, down(SummaryKernel::kSum, Total(), 0),
                 down(SummaryKernel::kSum, Total(), kHalf),
                 down(SummaryKernel::kMoments, Spread({}, 0), 0),
                 down(SummaryKernel::kMoments, Spread({}, 0), kHalf),
                 down(SummaryKernel::kMinimum, Bound<true>(), 0),
                 down(SummaryKernel::kMaximum, Bound<false>(), 0));
    const double* const totals = Totals(lanes) + column;
    all_totals = all_totals + (LoadAs<double>(totals) + LoadAs<double>(totals + kHalf));
  }
  if (!hn::AllFalse(Tag<double>(), hn::IsNaN(all_totals))) NoteNaNs(tile, lanes);
  for (ColumnLanes* each : lanes) each->rows = rows_before + tile.rows;
}

SummaryKernel ChooseSummaryKernel() { return {&AddRows, &AddColumns}; }

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

std::optional<SummaryKernel::Part> SummaryKernel::PartFor(const Statistic& statistic,
                                                          TileFormat format) {
  if (!ShortcutsEnabled() || format.type != TileType::kFloat || format.weighted)
    return std::nullopt;
  if (statistic.term != Term::kValue || statistic.positioned) return std::nullopt;
  if (statistic.family == Family::kSum) return kSum;
  if (statistic.family == Family::kMoments) return kMoments;
  if (statistic.family == Family::kExtremum) return statistic.smallest ? kMinimum : kMaximum;
  return std::nullopt;
}

HWY_EXPORT(ChooseSummaryKernel);
SummaryKernel BestSummaryKernel() { return HWY_DYNAMIC_DISPATCH(ChooseSummaryKernel)(); }

}  // namespace tdreduce::cpu
#endif
