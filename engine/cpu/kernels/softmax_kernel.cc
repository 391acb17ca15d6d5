#include "engine/cpu/kernels/softmax_kernel.h"
#include "engine/cpu/simd/lookahead.h"
#include "engine/stats/softmax.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/kernels/softmax_kernel.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/math-inl.h"

// Elements that are left out go in as -inf, whose term is 0. The special cases need no code: a NaN,
// a +inf or nothing but -inf makes some x - pivot NaN, and that spreads through the total.
HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

using V = Vector<double>;
constexpr int64_t kN = kLanes<double>;
constexpr Tag<double> kTag;

// Copies the tile to `results`, with -inf for what is left out and for padding.
template <class T>
void Stage(const Tile& tile, double* HWY_RESTRICT results) {
  const int64_t width = tile.width;
  const int64_t pitch = PitchFor(width);
  const V absent = Splat<double>(-kInfinity);
  for (int64_t row = 0; row < tile.rows; ++row, results += pitch) {
    const T* values = static_cast<const T*>(tile.values) + row * tile.stride;
    const T* weights = tile.weights ? static_cast<const T*>(tile.weights) + row * width : nullptr;
    const auto load = [&](int64_t i) HWY_ATTR {
      const V x = LoadAs<double>(values + i);
      if (weights == nullptr) return x;
      return hn::IfThenElse(LoadAs<double>(weights + i) == Splat<double>(0), absent, x);
    };
    int64_t i = 0;
    for (; i + kN <= width; i += kN) hn::Store(load(i), kTag, results + i);
    for (; i < pitch; i += kN) {
      hn::Store(i < width ? hn::IfThenElse(hn::FirstN(kTag, width - i), load(i), absent) : absent,
                kTag, results + i);
    }
  }
}

template <class T>
void MarkLeftOut(const Tile& tile, double left_out, double* HWY_RESTRICT results) {
  const int64_t width = tile.width;
  for (int64_t row = 0; row < tile.rows; ++row, results += PitchFor(width)) {
    const T* weights = static_cast<const T*>(tile.weights) + row * width;
    for (int64_t i = 0; i < width; i += kN) {
      hn::Store(hn::IfThenElse(LoadAs<double>(weights + i) == Splat<double>(0),
                               Splat<double>(left_out), hn::Load(kTag, results + i)),
                kTag, results + i);
    }
  }
}

// Normalizes staged lines in place. A line is vectors `step` apart: one cell that fills all lanes,
// or a cell in each lane.
template <bool kPrecise, bool kLogarithm>
class Lines {
 public:
  Lines(const Tile& tile, const SoftmaxOptions& options)
      : one_cell_(options.row_per_cell),
        step_(one_cell_ ? kN : PitchFor(tile.width)),
        end_(PitchFor(tile.width) * (one_cell_ ? 1 : tile.rows)),
        lookahead_(tile, options.destination, tile.rows * CeilDiv(tile.width, kN)) {}

  HWY_INLINE void NormalizeWhole(double* line) {
    const V pivot = Largest(line);
    V high = Splat<double>(0);
    V low = Splat<double>(0);
    Transform(line, [&](V x) HWY_ATTR {
      lookahead_.Step();
      const V term = Exp(x - pivot);
      Accumulate<kCompensated>(high, low, term);
      return kLogarithm ? x : term;
    });
    if (one_cell_) SumLanes(high, low);
    if constexpr (kLogarithm) {
      const V log_total = LogOfPositive(high) + low / high;
      Transform(line, [&](V x) HWY_ATTR { return (x - pivot) - log_total; });
    } else {
      const V total = high + low;
      const V inverse = Splat<double>(1) / total;
      Transform(line, [&](V term) HWY_ATTR { return kPrecise ? term / total : term * inverse; });
    }
  }

  HWY_INLINE void NormalizePart(double* line, V pivot, V total) {
    const V inverse = Splat<double>(1) / total;
    Transform(line, [&](V x) HWY_ATTR {
      lookahead_.Step();
      if (kLogarithm) return (x - pivot) - total;
      return kPrecise ? Exp(x - pivot) / total : Exp(x - pivot) * inverse;
    });
  }

 private:
  // A logarithm near 0 lives on the terms that a 1 would swallow.
  static constexpr bool kCompensated = kPrecise || kLogarithm;

  static HWY_INLINE V Exp(V x) { return kPrecise ? GradualExp(x) : ExpForFloat(x); }

  static HWY_INLINE void SumLanes(V& high, V& low) {
    if constexpr (kCompensated) {
      Compensated total;
      HWY_ALIGN double lanes[kN];
      hn::Store(high, kTag, lanes);
      for (const double lane : lanes) total = total + Compensated{lane};
      high = Splat<double>(total.high);
      low = hn::SumOfLanes(kTag, low) + Splat<double>(total.low);
    } else {
      high = hn::SumOfLanes(kTag, high);
    }
  }

  HWY_INLINE V Largest(const double* line) const {
    V a = hn::Load(kTag, line);
    V b = hn::Load(kTag, line + end_ - step_);
    for (int64_t i = step_; i + step_ < end_; i += 2 * step_) {
      a = hn::Max(a, hn::Load(kTag, line + i));
      b = hn::Max(b, hn::Load(kTag, line + i + step_));
    }
    return one_cell_ ? hn::MaxOfLanes(kTag, hn::Max(a, b)) : hn::Max(a, b);
  }

  template <class Function>
  HWY_INLINE void Transform(double* line, Function function) const {
    for (int64_t i = 0; i < end_; i += step_) {
      hn::Store(function(hn::Load(kTag, line + i)), kTag, line + i);
    }
  }

  const bool one_cell_;
  const int64_t step_;
  const int64_t end_;
  Lookahead lookahead_;
};

template <bool kPrecise, bool kLogarithm>
HWY_FLATTEN void Normalize(const Tile& tile, const SoftmaxOptions& options, double* results) {
  Lines<kPrecise, kLogarithm> lines(tile, options);
  const bool by_row = options.row_per_cell;
  for (int64_t cell = 0; cell < (by_row ? tile.rows : tile.width); cell += by_row ? 1 : kN) {
    double* line = results + cell * (by_row ? PitchFor(tile.width) : 1);
    if (options.pivots == nullptr) {
      lines.NormalizeWhole(line);
    } else if (by_row) {
      lines.NormalizePart(line, Splat<double>(options.pivots[cell]),
                          Splat<double>(options.totals[cell]));
    } else {
      lines.NormalizePart(line, LoadAs<double>(options.pivots + cell),
                          LoadAs<double>(options.totals + cell));
    }
  }
}

void SoftmaxOfTile(const Tile& tile, const SoftmaxOptions& options, double* results) {
  const bool narrow = options.type == TileType::kFloat;
  (narrow ? Stage<float> : Stage<double>)(tile, results);
  if (options.precise) {
    (options.logarithm ? Normalize<true, true> : Normalize<true, false>)(tile, options, results);
  } else {
    (options.logarithm ? Normalize<false, true> : Normalize<false, false>)(tile, options, results);
  }
  if (tile.weights == nullptr) return;
  (narrow ? MarkLeftOut<float> : MarkLeftOut<double>)(tile, Softmax::LeftOut(options.logarithm),
                                                      results);
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(SoftmaxOfTile);
void SoftmaxOfTile(const Tile& tile, const SoftmaxOptions& options, double* results) {
  HWY_DYNAMIC_DISPATCH(SoftmaxOfTile)(tile, options, results);
}

}  // namespace tdreduce::cpu
#endif
