#pragma once

#include <array>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "engine/stats/compensated.h"
#include "engine/stats/field.h"
#include "engine/stats/statistic.h"

namespace tdreduce {

// Count, mean and sum of squared deviations: var and std.
struct Moments {
  using Input = double;
  using Result = double;
  static constexpr StateKind kKind = StateKind::kMoments;
  static constexpr bool kScans = false;

  struct State {
    double count = 0;  // The sum of the weights.
    // In two parts, or merging would lose the spread of values near 1e15.
    Compensated mean;
    Compensated squares;   // NaN once an element is not finite.
    int64_t exponent = 0;  // The true mean is mean * 2^exponent, and squares scale twice that.
  };

  // What an inner loop gathers, with d = x * 2^-exponent - shift for each x of weight w.
  struct Loop {
    double count = 0;     // Sum of w.
    double shift = 0;     // Near the mean; an element, at first, so that constant input gives 0.
    double sum = 0;       // Sum of w d.
    Compensated squares;  // Sum of w d^2.
    int exponent = 0;
  };

  // The share of Loop::squares that may be owed to a poor shift, and so will cancel, before the
  // loop runs again. A narrower result can lose 12 of float64's bits that way, and a float64 one a
  // tenth of a bit.
  static constexpr double kNarrowSlack = 1 - 0x1p-12;
  static constexpr double kPreciseSlack = 0x1p-4;
  // One pass to find the scale, one to find the mean, one to hit a constant exactly, one to finish.
  static constexpr int kMaxPasses = 4;

  // Whether the loop must run again. If so, it has been given a better shift or scale and its sums
  // are stale. Only float64 elements and weights can need another scale.
  TDREDUCE_HOST_DEVICE static bool Refine(Loop& loop, double slack, bool may_rescale) {
    if (loop.count == 0) return false;
    if (may_rescale && loop.exponent == 0) {
      const bool tiny = loop.squares.high < kTinySquares && loop.shift * loop.shift < kTinySquares;
      if (tiny || !IsFinite(loop.squares.high)) {
        loop.exponent = tiny ? -kRescaleExponent : kRescaleExponent;
        loop.shift = Scaled(loop.shift, -loop.exponent);
        return true;
      }
    }
    const double offset = loop.sum / loop.count;
    if (!(offset * loop.sum > slack * loop.squares.high) || loop.shift + offset == loop.shift) {
      return false;
    }
    loop.shift += offset;
    return true;
  }

  TDREDUCE_HOST_DEVICE static State FromLoop(const Loop& loop) {
    if (loop.count == 0) return {};
    if (!IsFinite(loop.squares.high)) return {loop.count, {kNaN}, {kNaN}};
    // squares - sum^2 / count with the rounding errors kept: sums of small integers are exact, and
    // their float64 variance should be too.
    const double offset = loop.sum / loop.count;
    const double remainder = std::fma(-offset, loop.count, loop.sum);
    const double squares =
        std::fma(-offset, loop.sum, loop.squares.high) + (loop.squares.low - offset * remainder);
    return {loop.count, TwoSum(loop.shift, offset), {squares > 0 ? squares : 0}, loop.exponent};
  }

  static constexpr bool Rounds(const Statistic&) { return true; }

  TDREDUCE_HOST_DEVICE static State Of(double x, double weight, int64_t /*position*/,
                                       const Statistic&) {
    return {weight, {x}, {IsFinite(x) ? 0 : kNaN}};
  }

  TDREDUCE_HOST_DEVICE static State OfInteger(double x, double residual, double weight) {
    return {weight, {x, residual}};
  }

  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b, const Statistic&) {
    if (a.count == 0) return b;
    if (b.count == 0) return a;
    if (a.exponent == b.exponent) {
      const State merged = MergeAligned(a, b);
      const double squares = merged.squares.high;
      if (squares >= kTinySquares && squares < kInfinity) return merged;
      if (a.mean.high == b.mean.high && a.mean.low == b.mean.low && squares == 0) return merged;
    }
    if (!IsFinite(a.squares.high) || !IsFinite(b.squares.high)) {
      return {a.count + b.count, {kNaN}, {kNaN}};
    }
    const int64_t a_size = Magnitude(a);
    const int64_t b_size = Magnitude(b);
    const int64_t exponent = a_size > b_size ? a_size : b_size;
    return MergeAligned(Rescaled(a, exponent), Rescaled(b, exponent));
  }

  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.count == 0; }

  TDREDUCE_HOST_DEVICE static double Finalize(const State& state, const Statistic&,
                                              const Finish& finish) {
    if (state.count == 0) return kNaN;
    const double freedom = state.count > finish.correction ? state.count - finish.correction : 0;
    double variance = Divide(state.squares, freedom);
    auto exponent = static_cast<int>(state.exponent);
    // With a divisor below 1 the quotient can overflow where the scaled result does not.
    if (variance == kInfinity && freedom > 0) {
      variance =
          Divide(Scaled(state.squares, -kRescaleExponent), Scaled(freedom, kRescaleExponent));
      exponent += kRescaleExponent;
    }
    return finish.kind == Finish::kRoot ? Scaled(std::sqrt(variance), exponent)
                                        : Scaled(variance, 2 * exponent);
  }

  static State Lightened(const State& state, int shift) {
    if (state.count == 0) return {};
    // Squares that would underflow keep their size, and the mean and the exponent make up for it.
    const bool tiny = state.squares.high > 0 && Scaled(state.squares.high, -shift) < kTinySquares;
    const int half = tiny ? shift / 2 : 0;
    return {LighterCount(state.count, shift), Scaled(state.mean, half),
            Scaled(state.squares, 2 * half - shift), state.exponent - half};
  }

  // A variance weighs the distance between two means by their counts, so it needs all the digits of
  // those. Merging also scales the squares by the mean, which they must survive.
  static bool LosesDigits(const State& state, int exponent) {
    const double spread = std::sqrt(state.squares.high);
    return (exponent > 0 && state.count > 0 && state.count < DBL_MIN) ||
           (spread > 0 && spread < std::sqrt(DBL_MIN) * std::fabs(state.mean.high));
  }

  static constexpr auto Fields(const Statistic&) {
    return std::to_array<StateField>({{"count", offsetof(State, count)},
                                      {"mean", offsetof(State, mean.high)},
                                      {"mean_error", offsetof(State, mean.low)},
                                      {"squares", offsetof(State, squares.high)},
                                      {"squares_error", offsetof(State, squares.low)},
                                      {"exponent", offsetof(State, exponent), DType::kInt64}});
  }

  static bool IsPlausible(const State& state, const StateOrigin& origin) {
    if (!origin.Allows(state.count, state.exponent)) return false;
    return !IsFinite(state.squares.high) ||
           (state.squares.high >= 0 && IsFinite(state.mean.value()));
  }

 private:
  // The pairwise update of Chan, Golub and LeVeque. The mean moves from the heavier side, where
  // the step and so its rounding error are smaller.
  TDREDUCE_HOST_DEVICE static State MergeAligned(const State& a, const State& b) {
    const State heavy = a.count >= b.count ? a : b;
    const State light = a.count >= b.count ? b : a;
    const double count = a.count + b.count;
    const double delta = (light.mean.high - heavy.mean.high) + (light.mean.low - heavy.mean.low);
    const double step = delta * (light.count / count);
    return {count, heavy.mean + Compensated{step},
            a.squares + b.squares + Compensated{delta * step * heavy.count}, a.exponent};
  }

  // The binary exponent of the larger of the mean and the root of the squares. If both are 0 it is
  // -2048, below that of any double, so that the other side of a merge sets the scale.
  TDREDUCE_HOST_DEVICE static int64_t Magnitude(const State& state) {
    const double size = std::fmax(std::fabs(state.mean.value()), std::sqrt(state.squares.high));
    return size == 0 ? -2048 : state.exponent + std::ilogb(size);
  }

  TDREDUCE_HOST_DEVICE static State Rescaled(const State& state, int64_t exponent) {
    const auto shift = static_cast<int>(state.exponent - exponent);
    return {state.count, Scaled(state.mean, shift), Scaled(state.squares, 2 * shift), exponent};
  }
};

}  // namespace tdreduce
