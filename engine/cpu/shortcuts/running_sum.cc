#include "engine/cpu/shortcuts/running_sum.h"

#include <algorithm>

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

  // Returns false if a sum is rescaled.
  bool Load(const Sum::State* states, int64_t cells) {
    for (int64_t i = 0; i < cells; ++i) {
      if (states[i].exponent != 0) return false;
      high[i] = states[i].total.high;
      low[i] = states[i].total.low;
    }
    hn::StoreU(Splat<double>(0), kTag, high + cells);
    hn::StoreU(Splat<double>(0), kTag, low + cells);
    return true;
  }
};

HWY_INLINE V LoadTerms(const Tile& tile, int64_t row, int64_t i) {
  const V x = hn::LoadU(kTag, static_cast<const double*>(tile.values) + row * tile.stride + i);
  if (tile.weights == nullptr) return x;
  const V weights =
      hn::LoadU(kTag, static_cast<const double*>(tile.weights) + row * tile.width + i);
  return hn::IfThenZeroElse(weights == Splat<double>(0), x);
}

// Lane j gets lane j - distance, or 0.
HWY_INLINE V ShiftUp(V v, int64_t distance) {
  const auto from =
      hn::And(LaneNumbers<int64_t>() + Splat<int64_t>(kN - distance), Splat<int64_t>(kN - 1));
  return hn::IfThenZeroElse(hn::FirstN(kTag, distance),
                            hn::TableLookupLanes(v, hn::IndicesFromVec(kTag, from)));
}

HWY_INLINE V LastLane(V v) {
  return hn::TableLookupLanes(v, hn::IndicesFromVec(kTag, Splat<int64_t>(kN - 1)));
}

// Each vector is summed up its lanes in log(kN) steps, and then joins the total of those before it.
// Returns false if some sum on the way was not finite, unless the row's total was NaN already.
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
        if (distance > 1) low = low + ShiftUp(low, distance);
        Accumulate<true>(high, low, ShiftUp(high, distance));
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

// One vector of narrow floats has bits to spare in plain doubles, and no sum of them overflows. So
// the total can go on without waiting for the results.
void ScanNarrowRows(const Tile tile, Lookahead lookahead, Totals& totals, double* results) {
  for (int64_t row = 0; row < tile.rows; ++row, results += tile.width) {
    V high = Splat<double>(totals.high[row]);
    V low = Splat<double>(totals.low[row]);
    for (int64_t i = 0; i < tile.width; i += kN) {
      lookahead.Step();
      V sums = LoadTerms(tile, row, i);
      if (i + kN > tile.width) sums = hn::IfThenElseZero(hn::FirstN(kTag, tile.width - i), sums);
      HWY_UNROLL(4) for (int64_t distance = 1; distance < kN; distance *= 2) {
        sums = sums + ShiftUp(sums, distance);
      }
      hn::StoreU(ValueOf(high + sums, low), kTag, results + i);
      Accumulate<true>(high, low, LastLane(sums));
    }
    totals.high[row] = hn::GetLane(high);
    totals.low[row] = hn::GetLane(low);
  }
}

void ScanColumns(const Tile tile, Lookahead lookahead, Totals& totals, double* results) {
  if (tile.width <= kN) {  // Totals in memory would make each row wait for the last one's stores.
    V high = hn::Load(kTag, totals.high);
    V low = hn::Load(kTag, totals.low);
    for (int64_t row = 0; row < tile.rows; ++row, results += tile.width) {
      lookahead.Step();
      Accumulate<true>(high, low, LoadTerms(tile, row, 0));
      hn::StoreU(ValueOf(high, low), kTag, results);
    }
    hn::Store(high, kTag, totals.high);
    return hn::Store(low, kTag, totals.low);
  }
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
  if (!totals.Load(states, cells)) return false;
  const Lookahead lookahead(tile, destination, tile.rows * CeilDiv(tile.width, kN));
  if (block.row_per_cell && narrow) {
    ScanNarrowRows(tile, lookahead, totals, results);
  } else if (block.row_per_cell) {
    if (!ScanRows(tile, lookahead, totals, results)) return false;
  } else {
    ScanColumns(tile, lookahead, totals, results);
    for (int64_t i = 0; i < cells; ++i) {
      if (!IsFinite(totals.high[i] + totals.low[i]) && IsFinite(states[i].total.high)) return false;
    }
  }
  for (int64_t i = 0; i < cells; ++i) states[i].total = {totals.high[i], totals.low[i]};
  return true;
}

// What an element does to a total: it becomes factor * total + term. The factor is 0 at a reset,
// and otherwise the discount, or 1 if the element is left out.
template <class D>
struct Affine {
  using Vec = hn::Vec<D>;

  HWY_INLINE Affine(const Recurrence& recurrence, const Tile& tile, int64_t row, int64_t i)
      : factor(hn::Set(D(), recurrence.discount)),
        term(hn::LoadU(D(), static_cast<const double*>(tile.values) + row * tile.stride + i)) {
    const auto is_zero = [&](const void* plane) HWY_ATTR {
      return hn::LoadU(D(), static_cast<const double*>(plane) + row * tile.width + i) ==
             hn::Zero(D());
    };
    if (tile.weights != nullptr) LeaveOut(is_zero(tile.weights));
    if (recurrence.resets != nullptr)
      factor = hn::IfThenElseZero(is_zero(recurrence.resets), factor);
  }

  HWY_INLINE void LeaveOut(hn::Mask<D> lanes) {
    factor = hn::IfThenElse(lanes, hn::Set(D(), 1), factor);
    term = hn::IfThenZeroElse(lanes, term);
  }

  // Horner's rule with both rounding errors kept (Graillat, Langlois and Louvet). Anything that is
  // not finite leaves `low` NaN for good.
  HWY_INLINE Vec Apply(Vec& high, Vec& low) const {
    const Vec product = factor * high;
    const Vec lost = hn::MulSub(factor, high, product);
    high = product + term;
    const Vec term_rounded = high - product;
    low =
        hn::MulAdd(factor, low, lost + ((product - (high - term_rounded)) + (term - term_rounded)));
    return high + low;
  }

  Vec factor;
  Vec term;
};

// The lanes of a vector are composed in log(kN) steps of plain doubles, and then applied to the
// total.
void DiscountNarrowRows(const Recurrence recurrence, const Tile tile, Lookahead lookahead,
                        Totals& totals, double* results) {
  const bool reverse = recurrence.reverse;
  const int64_t vectors = CeilDiv(tile.width, kN);
  for (int64_t row = 0; row < tile.rows; ++row, results += tile.width) {
    V high = Splat<double>(totals.high[row]);
    V low = Splat<double>(totals.low[row]);
    for (int64_t turn = 0; turn < vectors; ++turn) {
      lookahead.Step();
      const int64_t i = (reverse ? vectors - 1 - turn : turn) * kN;
      Affine<Tag<double>> map(recurrence, tile, row, i);
      if (i + kN > tile.width) map.LeaveOut(hn::Not(hn::FirstN(kTag, tile.width - i)));
      if (reverse) {
        map.factor = hn::Reverse(kTag, map.factor);
        map.term = hn::Reverse(kTag, map.term);
      }
      HWY_UNROLL(4) for (int64_t distance = 1; distance < kN; distance *= 2) {
        map.term = hn::MulAdd(map.factor, ShiftUp(map.term, distance), map.term);
        map.factor = hn::IfThenElse(hn::FirstN(kTag, distance), map.factor,
                                    map.factor * ShiftUp(map.factor, distance));
      }
      const V sums = map.Apply(high, low);
      hn::StoreU(reverse ? hn::Reverse(kTag, sums) : sums, kTag, results + i);
      high = LastLane(high);
      low = LastLane(low);
    }
    totals.high[row] = hn::GetLane(high);
    totals.low[row] = hn::GetLane(low);
  }
}

void DiscountRows(const Recurrence recurrence, const Tile tile, Lookahead lookahead, Totals& totals,
                  double* results) {
  using One = hn::CappedTag<double, 1>;
  for (int64_t row = 0; row < tile.rows; ++row, results += tile.width) {
    auto high = hn::Set(One(), totals.high[row]);
    auto low = hn::Set(One(), totals.low[row]);
    for (int64_t turn = 0; turn < tile.width; ++turn) {
      if (turn % kN == 0) lookahead.Step();
      const int64_t i = recurrence.reverse ? tile.width - 1 - turn : turn;
      results[i] = hn::GetLane(Affine<One>(recurrence, tile, row, i).Apply(high, low));
    }
    totals.high[row] = hn::GetLane(high);
    totals.low[row] = hn::GetLane(low);
  }
}

void DiscountColumns(const Recurrence recurrence, const Tile tile, Lookahead lookahead,
                     Totals& totals, double* results) {
  for (int64_t turn = 0; turn < tile.rows; ++turn) {
    const int64_t row = recurrence.reverse ? tile.rows - 1 - turn : turn;
    for (int64_t i = 0; i < tile.width; i += kN) {
      lookahead.Step();
      V high = hn::Load(kTag, totals.high + i);
      V low = hn::Load(kTag, totals.low + i);
      const V sums = Affine<Tag<double>>(recurrence, tile, row, i).Apply(high, low);
      hn::Store(high, kTag, totals.high + i);
      hn::Store(low, kTag, totals.low + i);
      double* const target = results + row * tile.width + i;
      if (i + kN <= tile.width) [[likely]] {
        hn::StoreU(sums, kTag, target);
      } else {  // In reverse, the row after this one is written already.
        hn::BlendedStore(sums, hn::FirstN(kTag, tile.width - i), kTag, target);
      }
    }
  }
}

// A state's count says how often it discounts what came before it.
void CountSamples(const Block& block, Sum::State* states) {
  const Tile& tile = block.tile;
  const auto* weights = static_cast<const double*>(tile.weights);
  if (weights == nullptr) {
    for (int64_t i = 0; i < block.cells.size(); ++i) {
      states[i].count += static_cast<double>(block.samples.size());
    }
    return;
  }
  for (int64_t row = 0; row < tile.rows; ++row, weights += tile.width) {
    if (block.row_per_cell) {
      states[row].count += static_cast<double>(std::count(weights, weights + tile.width, 1));
    } else {
      for (int64_t i = 0; i < tile.width; ++i) states[i].count += weights[i];
    }
  }
}

bool ScanDiscountedSums(const Recurrence& recurrence, bool narrow, const Block& block,
                        std::span<const std::byte> destination, Sum::State* states,
                        double* results) {
  const Tile& tile = block.tile;
  const int64_t cells = block.cells.size();
  Totals totals;
  // Only a fused multiply-add gives the rounding error of a product.
  if ((recurrence.discount != 1 && !HWY_NATIVE_FMA) || !totals.Load(states, cells)) return false;
  const auto scan = !block.row_per_cell ? DiscountColumns
                    : narrow            ? DiscountNarrowRows
                                        : DiscountRows;
  scan(recurrence, tile, {tile, destination, tile.rows * CeilDiv(tile.width, kN)}, totals, results);
  for (int64_t i = 0; i < cells; ++i) {
    if (!IsFinite(totals.high[i] + totals.low[i])) return false;
  }
  for (int64_t i = 0; i < cells; ++i) states[i].total = {totals.high[i], totals.low[i]};
  CountSamples(block, states);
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

HWY_EXPORT(ScanDiscountedSums);
bool ScanDiscountedSums(const Recurrence& recurrence, bool narrow, const Block& block,
                        std::span<const std::byte> destination, Sum::State* states,
                        double* results) {
  return ShortcutsEnabled() && HWY_DYNAMIC_DISPATCH(ScanDiscountedSums)(
                                   recurrence, narrow, block, destination, states, results);
}

}  // namespace tdreduce::cpu
#endif
