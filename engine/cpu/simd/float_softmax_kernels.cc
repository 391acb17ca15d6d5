#include <algorithm>
#include <limits>

#include "engine/cpu/lookahead.h"
#include "engine/cpu/softmax_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd/float_softmax_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/math-inl.h"
#include "engine/cpu/simd/store-inl.h"

// The special cases need no code: a NaN, a +inf or nothing but -inf makes some x - pivot NaN, and
// that spreads through the total. A row's last vector overlaps the one before it wherever doing
// some elements twice does no harm.
HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

using V = Vector<double>;
constexpr int64_t kN = kLanes<double>;
constexpr Tag<double> kTag;

HWY_INLINE const float* RowOf(const Tile& tile, int64_t row) {
  return static_cast<const float*>(tile.values) + row * tile.stride;
}

HWY_INLINE void Put(V v, const TileResults& results, int64_t at) {
  if (results.type == TileType::kFloat) [[likely]] {
    StoreAs(v, static_cast<float*>(results.data) + at);
  } else {
    StoreAs(v, static_cast<double*>(results.data) + at);
  }
}

HWY_INLINE float LargestOf(const float* row, int64_t width) {
  constexpr int64_t kStep = kLanes<float>;
  auto a = LoadAs<float>(row);
  auto b = LoadAs<float>(row + width - kStep);
  int64_t i = 0;
  for (; i + 2 * kStep <= width; i += 2 * kStep) {
    a = hn::Max(a, LoadAs<float>(row + i));
    b = hn::Max(b, LoadAs<float>(row + i + kStep));
  }
  if (i + kStep <= width) a = hn::Max(a, LoadAs<float>(row + i));
  return hn::GetLane(hn::MaxOfLanes(Tag<float>(), hn::Max(a, b)));
}

// The sum of a row's terms, which are also left in `terms` unless kLogarithm. A logarithm near 0
// lives on the terms that a 1 would swallow, so then the 1s are counted apart.
template <bool kLogarithm>
HWY_INLINE Compensated TotalOf(const float* row, int64_t width, V pivot, Lookahead& lookahead,
                               double* terms) {
  int64_t ones = 0;
  const auto term_at = [&](int64_t i, Mask<double> inside) HWY_ATTR {
    const V shifted = LoadAs<double>(row + i) - pivot;
    const V term = ExpForFloat(shifted);
    if constexpr (kLogarithm) {
      const auto is_one = hn::And(shifted == hn::Zero(kTag), inside);
      ones += static_cast<int64_t>(hn::CountTrue(kTag, is_one));
      return hn::IfThenZeroElse(is_one, term);
    } else {
      hn::Store(term, kTag, terms + i);
      return term;
    }
  };
  const auto all = hn::FirstN(kTag, kN);
  V total = hn::Zero(kTag);
  int64_t i = 0;
  for (; i + 2 * kN <= width; i += 2 * kN) {
    lookahead.Step();
    total = total + (term_at(i, all) + term_at(i + kN, all));
  }
  for (; i < width; i += kN) {
    const auto inside = hn::FirstN(kTag, width - i);
    total = total + hn::IfThenElseZero(inside, term_at(i, inside));
  }
  const double rest = hn::GetLane(hn::SumOfLanes(kTag, total));
  return kLogarithm ? TwoSum(static_cast<double>(ones), rest) : Compensated{rest};
}

// Short rows go through each phase together, so that their chains of latencies overlap.
template <bool kLogarithm>
HWY_FLATTEN void OfWholeRows(const Tile tile, const SoftmaxOptions& options,
                             const TileResults results, double* HWY_RESTRICT terms) {
  const int64_t width = tile.width;
  const int64_t pitch = PitchFor(width);
  const int64_t group = std::clamp<int64_t>(kMaxColumns / width, 1, kN);
  Lookahead lookahead(tile, options.destination, tile.rows * (width / (2 * kN)));
  double pivots[kN];
  double highs[kN] = {};
  double lows[kN] = {};
  double factors[kN];
  for (int64_t first = 0; first < tile.rows; first += group) {
    const int64_t rows = std::min(group, tile.rows - first);
    for (int64_t r = 0; r < rows; ++r) pivots[r] = LargestOf(RowOf(tile, first + r), width);
    for (int64_t r = 0; r < rows; ++r) {
      const Compensated total = TotalOf<kLogarithm>(
          RowOf(tile, first + r), width, Splat<double>(pivots[r]), lookahead, terms + r * pitch);
      highs[r] = total.high;
      lows[r] = total.low;
    }
    const V high = LoadAs<double>(highs);
    hn::StoreU(
        kLogarithm ? LogOfPositive(high) + LoadAs<double>(lows) / high : Splat<double>(1) / high,
        kTag, factors);
    for (int64_t r = 0; r < rows; ++r) {
      const float* row = RowOf(tile, first + r);
      const V pivot = Splat<double>(pivots[r]);
      const V factor = Splat<double>(factors[r]);
      const auto write = [&](int64_t i) HWY_ATTR {
        Put(kLogarithm ? (LoadAs<double>(row + i) - pivot) - factor
                       : LoadAs<double>(terms + r * pitch + i) * factor,
            results, (first + r) * results.stride + i);
      };
      HWY_UNROLL(2) for (int64_t i = 0; i + kN < width; i += kN) write(i);
      write(width - kN);
    }
  }
}

template <bool kLogarithm>
HWY_FLATTEN void OfWholeColumns(const Tile tile, const SoftmaxOptions& options,
                                const TileResults results, double* HWY_RESTRICT terms) {
  Lookahead lookahead(tile, options.destination, tile.rows * CeilDiv(tile.width, kN));
  for (int64_t column = 0; column < tile.width; column += kN) {
    const int64_t i = std::min(column, tile.width - kN);
    V pivot = LoadAs<double>(RowOf(tile, 0) + i);
    for (int64_t row = 1; row < tile.rows; ++row) {
      pivot = hn::Max(pivot, LoadAs<double>(RowOf(tile, row) + i));
    }
    V high = hn::Zero(kTag);
    V low = hn::Zero(kTag);
    for (int64_t row = 0; row < tile.rows; ++row) {
      lookahead.Step();
      const V shifted = LoadAs<double>(RowOf(tile, row) + i) - pivot;
      const V term = ExpForFloat(shifted);
      Accumulate<kLogarithm>(high, low, term);
      hn::Store(kLogarithm ? shifted : term, kTag, terms + row * kN);
    }
    const V factor = kLogarithm ? LogOfPositive(high) + low / high : Splat<double>(1) / high;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const V kept = hn::Load(kTag, terms + row * kN);
      Put(kLogarithm ? kept - factor : kept * factor, results, row * results.stride + i);
    }
  }
}

template <bool kLogarithm>
HWY_FLATTEN void OfParts(const Tile tile, const SoftmaxOptions options, const TileResults results,
                         double* HWY_RESTRICT inverses) {
  const int64_t cells = options.row_per_cell ? tile.rows : tile.width;
  for (int64_t i = 0; !kLogarithm && i < cells; i += kN) {
    hn::Store(Splat<double>(1) / LoadAs<double>(options.totals + i), kTag, inverses + i);
  }
  const double* factors = kLogarithm ? options.totals : inverses;
  Lookahead lookahead(tile, options.destination, tile.rows * CeilDiv(tile.width, kN));
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < tile.width; column += kN) {
      lookahead.Step();
      const int64_t i = std::min(column, tile.width - kN);
      const auto of_cell = [&](const double* values) HWY_ATTR {
        return options.row_per_cell ? Splat<double>(values[row]) : LoadAs<double>(values + i);
      };
      const V shifted = LoadAs<double>(RowOf(tile, row) + i) - of_cell(options.pivots);
      Put(kLogarithm ? shifted - of_cell(factors) : ExpForFloat(shifted) * of_cell(factors),
          results, row * results.stride + i);
    }
  }
}

template <bool kLogarithm>
void OfTile(const Tile& tile, const SoftmaxOptions& options, const TileResults& results,
            double* scratch) {
  if (options.pivots != nullptr) return OfParts<kLogarithm>(tile, options, results, scratch);
  if (options.row_per_cell) return OfWholeRows<kLogarithm>(tile, options, results, scratch);
  OfWholeColumns<kLogarithm>(tile, options, results, scratch);
}

void OfFloats(const Tile& tile, const SoftmaxOptions& options, const TileResults& results,
              double* scratch) {
  (options.logarithm ? OfTile<true> : OfTile<false>)(tile, options, results, scratch);
}

HWY_FLATTEN void FoldRows(const Tile& tile, LogSumExp::State* states) {
  Lookahead lookahead(tile, {}, tile.rows * CeilDiv(tile.width, 2 * kN));
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* values = RowOf(tile, row);
    const float largest = tile.width >= kLanes<float>
                              ? LargestOf(values, tile.width)
                              : *std::max_element(values, values + tile.width);
    // A part with nothing but -inf must not spoil the rest of its cell: its total is 0.
    const double pivot = std::max(largest, std::numeric_limits<float>::lowest());
    const Compensated total =
        TotalOf<true>(values, tile.width, Splat<double>(pivot), lookahead, nullptr);
    states[row] = LogSumExp::Merge(states[row], {pivot, total}, {});
  }
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(OfFloats);
void SoftmaxOfFloats(const Tile& tile, const SoftmaxOptions& options, const TileResults& results,
                     double* scratch) {
  HWY_DYNAMIC_DISPATCH(OfFloats)(tile, options, results, scratch);
}

HWY_EXPORT(FoldRows);
void FoldFloatRows(const Tile& tile, LogSumExp::State* states) {
  HWY_DYNAMIC_DISPATCH(FoldRows)(tile, states);
}

}  // namespace tdreduce::cpu
#endif
