#include "engine/cpu/shortcuts/float_softmax.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "engine/cpu/simd/lookahead.h"
#include "engine/tensor/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/shortcuts/float_softmax.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/math-inl.h"
#include "engine/cpu/simd/store-inl.h"

// The special cases need no code: a NaN, a +inf or nothing but -inf makes some x - pivot NaN, and
// that spreads through the total. A row's last vector overlaps the one before it wherever doing
// some elements twice does no harm.
HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE const float* RowOf(const Tile& tile, int64_t row) {
  return static_cast<const float*>(tile.values) + row * tile.stride;
}

HWY_INLINE void Put(Vector<double> v, const TileResults& results, int64_t at) {
  if (results.dtype == DType::kFloat32) [[likely]] {
    StoreAs(v, static_cast<float*>(results.data) + at);
  } else {
    StoreAs(v, static_cast<double*>(results.data) + at);
  }
}

// Rounds to 16 bits.
HWY_INLINE void Put(Vector<float> v, const TileResults& results, int64_t at) {
  if (results.dtype == DType::kBFloat16) {
    const Tag<uint32_t> tag;
    const hn::Rebind<uint16_t, Tag<uint32_t>> narrow;
    const auto bits = hn::BitCast(tag, hn::IfThenElse(hn::IsNaN(v), Splat<float>(kNaN), v));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), Splat<uint32_t>(1));
    hn::StoreU(hn::TruncateTo(narrow, hn::ShiftRight<16>(bits + odd + Splat<uint32_t>(0x7FFF))),
               narrow, static_cast<uint16_t*>(results.data) + at);
  } else if constexpr (HWY_TARGET <= HWY_AVX2) {
    StoreAs(v, static_cast<hwy::float16_t*>(results.data) + at);
  } else {
    // Without the processor's own conversion, Highway loses infinities and NaN.
    float lanes[kLanes<float>];
    StoreAs(v, lanes);
    for (const float lane : lanes)
      static_cast<Float16*>(results.data)[at++] = Narrow<Float16>(lane);
  }
}

// 2^kScale exp(x) for x <= 0, as ExpForFloat does it but for results of 16 bits: the relative error
// is 4e-6. It is 0 where it would be subnormal.
template <int kScale>
HWY_INLINE Vector<float> ExpForHalf(Vector<float> x) {
  const auto shifter = Splat<float>(0x1.8p23F + 127 + kScale);
  const auto shifted = hn::MulAdd(x, Splat<float>(std::numbers::log2e_v<float>), shifter);
  const auto r = hn::NegMulAdd(shifted - shifter, Splat<float>(std::numbers::ln2_v<float>), x);
  auto series = hn::MulAdd(r, Splat<float>(1.0F / 120), Splat<float>(1.0F / 24));
  series = hn::MulAdd(r, series, Splat<float>(1.0F / 6));
  series = hn::MulAdd(r, series, Splat<float>(1.0F / 2));
  series = hn::MulAdd(r, hn::MulAdd(r, series, Splat<float>(1)), Splat<float>(1));
  const auto power =
      hn::BitCast(Tag<float>(), hn::ShiftLeft<23>(hn::BitCast(Tag<uint32_t>(), shifted)));
  return hn::IfThenZeroElse(x < Splat<float>(-(125 + kScale) * std::numbers::ln2_v<float>),
                            series * power);
}

// Lanes are doubles, or floats for results of 16 bits.
template <class Lane, bool kLogarithm>
class Kernels {
 public:
  static void OfTile(const Tile& tile, const SoftmaxOptions& options, const TileResults& results,
                     void* memory) {
    auto* scratch = static_cast<Lane*>(memory);
    if (options.pivots != nullptr) return OfParts(tile, options, results, scratch);
    if (options.row_per_cell) return OfWholeRows(tile, options, results, scratch);
    OfWholeColumns(tile, options, results, scratch);
  }

  static HWY_FLATTEN void FoldRows(const Tile& tile, LogSumExp::State* states) {
    static_assert(kLogarithm, "it keeps no terms");
    Lookahead lookahead(tile, {}, tile.rows * CeilDiv(tile.width, 2 * kN));
    for (int64_t row = 0; row < tile.rows; ++row) {
      const float* values = RowOf(tile, row);
      const float largest = tile.width >= kLanes<float>
                                ? LargestOf(values, tile.width)
                                : *std::max_element(values, values + tile.width);
      // A part with nothing but -inf must not spoil the rest of its cell: its total is 0.
      const float pivot = std::max(largest, std::numeric_limits<float>::lowest());
      const Total total = TotalOf(values, tile.width, Splat<Lane>(pivot), lookahead, nullptr);
      states[row] = LogSumExp::Merge(states[row], {pivot, TwoSum(total.ones, total.rest)}, {});
    }
  }

 private:
  using V = Vector<Lane>;
  static constexpr int64_t kN = kLanes<Lane>;
  static constexpr Tag<Lane> kTag{};
  // Terms are 2^kScale times too large, since the least bfloat16 is a subnormal float.
  static constexpr int kScale = std::is_same_v<Lane, float> && !kLogarithm ? 16 : 0;

  // A logarithm near 0 lives on the terms that a 1 would swallow, so for that the 1s are kept
  // apart.
  struct Total {
    Lane ones;
    Lane rest;
  };

  static HWY_INLINE V TermOf(V shifted) {
    if constexpr (std::is_same_v<Lane, float>) {
      return ExpForHalf<kScale>(shifted);
    } else {
      return ExpForFloat(shifted);
    }
  }

  // What is subtracted from a shifted element, or what its term is multiplied by.
  static HWY_INLINE V FactorOf(V ones, V rest) {
    const V total = ones + rest;
    if constexpr (!kLogarithm) return Splat<Lane>(1) / total;
    return hn::Log(kTag, total) + ((ones - total) + rest) / total;
  }

  // The terms are left in `terms` unless kLogarithm.
  static HWY_INLINE Total TotalOf(const float* row, int64_t width, V pivot, Lookahead& lookahead,
                                  Lane* terms) {
    int64_t ones = 0;
    const auto term_at = [&](int64_t i, Mask<Lane> inside) HWY_ATTR {
      const V shifted = LoadAs<Lane>(row + i) - pivot;
      const V term = TermOf(shifted);
      if constexpr (kLogarithm) {
        const auto is_one = hn::And(shifted == hn::Zero(kTag), inside);
        ones += static_cast<int64_t>(hn::CountTrue(kTag, is_one));
        return hn::IfThenZeroElse(is_one, term);
      } else {
        hn::StoreU(term, kTag, terms + i);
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
    if (i + kN <= width) total = total + term_at(std::exchange(i, i + kN), all);
    if (i < width) {
      // Only a part of a row can be shorter than a vector.
      const bool overlaps = width >= kN;
      const auto inside =
          overlaps ? hn::Not(hn::FirstN(kTag, i + kN - width)) : hn::FirstN(kTag, width);
      total = total + hn::IfThenElseZero(inside, term_at(overlaps ? width - kN : 0, inside));
    }
    return {static_cast<Lane>(ones), hn::GetLane(hn::SumOfLanes(kTag, total))};
  }

  // Short rows go through each phase together, so that their chains of latencies overlap.
  static HWY_FLATTEN void OfWholeRows(const Tile tile, const SoftmaxOptions& options,
                                      const TileResults results, Lane* HWY_RESTRICT terms) {
    const int64_t width = tile.width;
    const int64_t pitch = RoundUp(width, kN);
    const int64_t group = std::clamp<int64_t>(kMaxColumns / width, 1, kN);
    Lookahead lookahead(tile, options.destination, tile.rows * CeilDiv(width, 2 * kN));
    Lane pivots[kN];
    Lane ones[kN] = {};
    Lane rests[kN] = {};
    Lane factors[kN];
    for (int64_t first = 0; first < tile.rows; first += group) {
      const int64_t rows = std::min(group, tile.rows - first);
      for (int64_t r = 0; r < rows; ++r) pivots[r] = LargestOf(RowOf(tile, first + r), width);
      for (int64_t r = 0; r < rows; ++r) {
        const Total total = TotalOf(RowOf(tile, first + r), width, Splat<Lane>(pivots[r]),
                                    lookahead, terms + r * pitch);
        ones[r] = total.ones;
        rests[r] = total.rest;
      }
      StoreAs(FactorOf(LoadAs<Lane>(ones), LoadAs<Lane>(rests)), factors);
      for (int64_t r = 0; r < rows; ++r) {
        const float* row = RowOf(tile, first + r);
        const V pivot = Splat<Lane>(pivots[r]);
        const V factor = Splat<Lane>(factors[r]);
        const auto write = [&](int64_t i) HWY_ATTR {
          Put(kLogarithm ? (LoadAs<Lane>(row + i) - pivot) - factor
                         : LoadAs<Lane>(terms + r * pitch + i) * factor,
              results, (first + r) * results.stride + i);
        };
        for (int64_t i = 0; i + kN < width; i += kN) write(i);
        write(width - kN);
      }
    }
  }

  static HWY_FLATTEN void OfWholeColumns(const Tile tile, const SoftmaxOptions& options,
                                         const TileResults results, Lane* HWY_RESTRICT terms) {
    Lookahead lookahead(tile, options.destination, tile.rows * CeilDiv(tile.width, kN));
    for (int64_t column = 0; column < tile.width; column += kN) {
      const int64_t i = std::min(column, tile.width - kN);
      V pivot = LoadAs<Lane>(RowOf(tile, 0) + i);
      for (int64_t row = 1; row < tile.rows; ++row) {
        pivot = hn::Max(pivot, LoadAs<Lane>(RowOf(tile, row) + i));
      }
      V ones = hn::Zero(kTag);
      V rest = hn::Zero(kTag);
      for (int64_t row = 0; row < tile.rows; ++row) {
        lookahead.Step();
        const V shifted = LoadAs<Lane>(RowOf(tile, row) + i) - pivot;
        const V term = TermOf(shifted);
        hn::Store(kLogarithm ? shifted : term, kTag, terms + row * kN);
        const auto is_one = shifted == hn::Zero(kTag);
        if (kLogarithm) ones = ones + hn::IfThenElseZero(is_one, term);
        rest = rest + (kLogarithm ? hn::IfThenZeroElse(is_one, term) : term);
      }
      const V factor = FactorOf(ones, rest);
      for (int64_t row = 0; row < tile.rows; ++row) {
        const V kept = hn::Load(kTag, terms + row * kN);
        Put(kLogarithm ? kept - factor : kept * factor, results, row * results.stride + i);
      }
    }
  }

  static HWY_FLATTEN void OfParts(const Tile tile, const SoftmaxOptions options,
                                  const TileResults results, Lane* HWY_RESTRICT pivots) {
    constexpr int64_t kStep = kLanes<double>;
    Lane* factors = pivots + kMaxColumns + kMaxLanes;
    for (int64_t i = 0; i < (options.row_per_cell ? tile.rows : tile.width); i += kStep) {
      const auto total = LoadAs<double>(options.totals + i);
      StoreAs(LoadAs<double>(options.pivots + i), pivots + i);
      StoreAs(kLogarithm ? total : Splat<double>(1.0 / (1 << kScale)) / total, factors + i);
    }
    Lookahead lookahead(tile, options.destination, tile.rows * CeilDiv(tile.width, kN));
    const auto write_row = [&](int64_t row, auto of_cell) HWY_ATTR {
      for (int64_t column = 0; column < tile.width; column += kN) {
        lookahead.Step();
        const int64_t i = std::min(column, tile.width - kN);
        const V shifted = LoadAs<Lane>(RowOf(tile, row) + i) - of_cell(pivots, i);
        Put(kLogarithm ? shifted - of_cell(factors, i) : TermOf(shifted) * of_cell(factors, i),
            results, row * results.stride + i);
      }
    };
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (options.row_per_cell) {
        write_row(row, [row](const Lane* of, int64_t) HWY_ATTR { return Splat<Lane>(of[row]); });
      } else {
        write_row(row, [](const Lane* of, int64_t i) HWY_ATTR { return LoadAs<Lane>(of + i); });
      }
    }
  }
};

void OfFloats(const Tile& tile, const SoftmaxOptions& options, const TileResults& results,
              double* scratch) {
  const auto narrow =
      options.logarithm ? Kernels<float, true>::OfTile : Kernels<float, false>::OfTile;
  const auto wide =
      options.logarithm ? Kernels<double, true>::OfTile : Kernels<double, false>::OfTile;
  (SizeOf(results.dtype) == 2 ? narrow : wide)(tile, options, results, scratch);
}

void FoldRows(const Tile& tile, DType dtype, LogSumExp::State* states) {
  (SizeOf(dtype) == 2 ? Kernels<float, true>::FoldRows : Kernels<double, true>::FoldRows)(tile,
                                                                                          states);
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
void FoldFloatRows(const Tile& tile, DType dtype, LogSumExp::State* states) {
  HWY_DYNAMIC_DISPATCH(FoldRows)(tile, dtype, states);
}

}  // namespace tdreduce::cpu
#endif
