#include "engine/cpu/shortcuts/summary.h"

#include <optional>

#include "engine/cpu/runtime/prefetcher.h"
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

using Total = ValueSum<float, false>;
using Spread = ShiftedSums<float, false>;
using Extreme = RealExtreme<float, false>;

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

HWY_FLATTEN void AddRows(const Tile& given, SummaryKernel::Lanes lanes) {
  constexpr int64_t kBlock = RowPass<Total>::kBlock;
  static_assert(RowPass<Spread>::kBlock == kBlock && RowPass<Extreme>::kBlock == kBlock);
  const Tile tile = given;  // Stores cannot alias a copy.
  Prefetcher prefetcher = PrefetcherForRows(tile, kBlock);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float first = *Slots<Total>::At(tile, row, 0);
    auto sum = StartRow(Total({}, 0), first);
    auto moments = StartRow(Spread({}, 0), first);
    auto minimum = StartRow(Extreme({.smallest = true}, 0), first);
    auto maximum = StartRow(Extreme({}, 0), first);
    int64_t i = 0;
    for (; i + kBlock <= tile.width; i += kBlock) {
      prefetcher.Step<RowPass<Total>::kBlockBytes>();
      sum.AddBlock(tile, row, i);
      moments.AddBlock(tile, row, i);
      minimum.AddBlock(tile, row, i);
      maximum.AddBlock(tile, row, i);
    }
    EndRow(sum, tile, row, i, *lanes[SummaryKernel::kSum]);
    EndRow(moments, tile, row, i, *lanes[SummaryKernel::kMoments]);
    EndRow(minimum, tile, row, i, *lanes[SummaryKernel::kMinimum]);
    EndRow(maximum, tile, row, i, *lanes[SummaryKernel::kMaximum]);
  }
}

HWY_FLATTEN void AddColumns(const Tile& given, SummaryKernel::Lanes lanes) {
  const Tile tile = given;
  const int64_t rows_before = lanes.front()->rows;
  Prefetcher prefetcher(tile.ahead, CeilDiv(tile.width, kLanes<float>));
  for (int64_t column = 0; column < tile.width; column += kLanes<float>) {
    prefetcher.Step();
    PrefetchBelow<float>(tile, column);
    const auto down = [&](SummaryKernel::Part part, const auto& accumulator,
                          int64_t shift) HWY_ATTR {
      return ColumnPass(accumulator, *lanes[part], 0, rows_before, tile, column + shift);
    };
    // A vector of floats makes two of doubles. With single lanes, the two do the same.
    constexpr int64_t kHalf = kLanes<float> / 2;
    SweepColumns(tile, down(SummaryKernel::kSum, Total({}, 0), 0),
                 down(SummaryKernel::kSum, Total({}, 0), kHalf),
                 down(SummaryKernel::kMoments, Spread({}, 0), 0),
                 down(SummaryKernel::kMoments, Spread({}, 0), kHalf),
                 down(SummaryKernel::kMinimum, Extreme({.smallest = true}, 0), 0),
                 down(SummaryKernel::kMaximum, Extreme({}, 0), 0));
  }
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
