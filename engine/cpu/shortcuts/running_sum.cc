#include "engine/cpu/shortcuts/running_sum.h"

#include "engine/cpu/shortcuts/switch.h"
#include "engine/cpu/simd/lookahead.h"
#include "engine/support/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/shortcuts/running_sum.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

using V = Vector<double>;
constexpr int64_t kN = kLanes<double>;
constexpr Tag<double> kTag;

// The totals of a block's cells.
struct Totals {
  HWY_ALIGN double high[kMaxColumns + kN];
  HWY_ALIGN double low[kMaxColumns + kN];
};

HWY_INLINE V LoadTerms(const Tile& tile, int64_t row, int64_t i) {
  const V x = hn::LoadU(kTag, static_cast<const double*>(tile.values) + row * tile.stride + i);
  if (tile.weights == nullptr) return x;
  const V weights =
      hn::LoadU(kTag, static_cast<const double*>(tile.weights) + row * tile.width + i);
  return hn::IfThenZeroElse(weights == Splat<double>(0), x);
}

// Compensated::value(). Once `high` is not finite, `low` is NaN.
HWY_INLINE V ValueOf(V high, V low) { return high + hn::IfThenZeroElse(hn::IsNaN(low), low); }

// Lane j gets lane j - distance, or 0.
HWY_INLINE V ShiftUp(V v, int64_t distance) {
  const auto from = hn::And(hn::Iota(Tag<int64_t>(), kN - distance), Splat<int64_t>(kN - 1));
  return hn::IfThenZeroElse(hn::FirstN(kTag, distance),
                            hn::TableLookupLanes(v, hn::IndicesFromVec(kTag, from)));
}

HWY_INLINE V LastLane(V v) {
  return hn::TableLookupLanes(v, hn::IndicesFromVec(kTag, Splat<int64_t>(kN - 1)));
}

// Each vector is summed up its lanes in log(kN) steps, and then joins the total of those before it.
// Returns false if some sum on the way was not finite, unless the row's total was NaN already.
// So few narrow floats have bits to spare in a plain double.
template <bool kNarrow>
bool ScanRows(const Tile tile, Lookahead lookahead, Totals& totals, double* results) {
  for (int64_t row = 0; row < tile.rows; ++row, results += tile.width) {
    V total_high = Splat<double>(totals.high[row]);
    V total_low = Splat<double>(totals.low[row]);
    auto failed = hn::FirstN(kTag, 0);
    for (int64_t i = 0; i < tile.width; i += kN) {
      lookahead.Step();
      V high = LoadTerms(tile, row, i);
      if (i + kN > tile.width) high = hn::IfThenElseZero(hn::FirstN(kTag, tile.width - i), high);
      V low = Splat<double>(0);
      HWY_UNROLL(4) for (int64_t distance = 1; distance < kN; distance *= 2) {
        if (!kNarrow && distance > 1) low = low + ShiftUp(low, distance);
        Accumulate<!kNarrow>(high, low, ShiftUp(high, distance));
      }
      Accumulate<true>(high, low, total_high);
      low = low + total_low;
      hn::StoreU(ValueOf(high, low), kTag, results + i);
      failed = hn::Or(failed, hn::IsNaN(low));
      total_high = LastLane(high);
      total_low = LastLane(low);
    }
    if (!hn::AllFalse(kTag, failed) && !std::isnan(totals.high[row])) return false;
    totals.high[row] = hn::GetLane(total_high);
    totals.low[row] = hn::GetLane(total_low);
  }
  return true;
}

void ScanColumns(const Tile tile, Lookahead lookahead, Totals& totals, double* results) {
  for (int64_t row = 0; row < tile.rows; ++row, results += tile.width) {
    for (int64_t i = 0; i < tile.width; i += kN) {
      lookahead.Step();
      V high = hn::Load(kTag, totals.high + i);
      V low = hn::Load(kTag, totals.low + i);
      Accumulate<true>(high, low, LoadTerms(tile, row, i));
      hn::Store(high, kTag, totals.high + i);
      hn::Store(low, kTag, totals.low + i);
      hn::StoreU(ValueOf(high, low), kTag, results + i);
    }
  }
}

bool ScanSums(bool narrow, const Block& block, std::span<const std::byte> destination,
              Sum::State* states, double* results) {
  const Tile& tile = block.tile;
  const int64_t cells = block.cells.size();
  Totals totals;
  for (int64_t i = 0; i < cells; ++i) {
    if (states[i].exponent != 0) return false;
    totals.high[i] = states[i].total.high;
    totals.low[i] = states[i].total.low;
  }
  hn::StoreU(Splat<double>(0), kTag, totals.high + cells);
  hn::StoreU(Splat<double>(0), kTag, totals.low + cells);
  const Lookahead lookahead(tile, destination, tile.rows * CeilDiv(tile.width, kN));
  if (block.row_per_cell) {
    if (!(narrow ? ScanRows<true> : ScanRows<false>)(tile, lookahead, totals, results))
      return false;
  } else {
    ScanColumns(tile, lookahead, totals, results);
    for (int64_t i = 0; i < cells; ++i) {
      if (!IsFinite(totals.high[i] + totals.low[i]) && IsFinite(states[i].total.high)) return false;
    }
  }
  for (int64_t i = 0; i < cells; ++i) states[i].total = {totals.high[i], totals.low[i]};
  return true;
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ScanSums);
bool ScanSums(bool narrow, const Block& block, std::span<const std::byte> destination,
              Sum::State* states, double* results) {
  return ShortcutsEnabled() &&
         HWY_DYNAMIC_DISPATCH(ScanSums)(narrow, block, destination, states, results);
}

}  // namespace tdreduce::cpu
#endif
