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

// Count, mean and the sums of the deviations' second to fourth powers: skew and kurtosis.
struct HigherMoments {
  using Input = double;
  using Result = double;
  static constexpr StateKind kKind = StateKind::kHigherMoments;
  static constexpr bool kScans = false;

  // It describes the elements times 2^-exponent, which have the same skew and kurtosis.
  struct State {
    double count = 0;  // The sum of the weights.
    Compensated mean;
    Compensated squares;  // NaN once an element is not finite.
    Compensated cubes;
    Compensated fourths;
    int64_t exponent = 0;
  };

  // Sums that leave their range are taken again with the elements near 2^kScaledMagnitude. Fourth
  // powers of deviations then lie from 2^344 to 2^608, which leaves room for any weight.
  static constexpr int kScaledMagnitude = 150;

  // Whether no term of the sums has overflowed, and none that matters has underflowed.
  TDREDUCE_HOST_DEVICE static bool InRange(double squares, double fourths) {
    return squares > 0x1p-500 && fourths > 0x1p-500 && squares + fourths < 0x1p1000;
  }

  // From the sums of w d, w d^2, w d^3 and w d^4, with d = x * 2^-exponent - shift for each x of
  // weight w. The shift must be near the mean: at k standard deviations from it, cancellation
  // multiplies the rounding error by about k^4.
  static State FromPowerSums(double count, Compensated shift, std::array<double, 4> sums,
                             int exponent) {
    if (!IsFinite(sums[3])) return NotFinite(count);
    const double offset = sums[0] / count;
    const double squares = sums[1] - offset * sums[0];
    if (!(squares > 0)) return {.count = count, .mean = shift, .exponent = exponent};
    const double cubes = sums[2] - offset * (3 * squares + offset * sums[0]);
    const double fourths =
        sums[3] - offset * (4 * cubes + offset * (6 * squares + offset * sums[0]));
    return {count, shift + Compensated{offset}, {squares}, {cubes}, {fourths}, exponent};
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
    if (!IsFinite(a.squares.high) || !IsFinite(b.squares.high)) return NotFinite(a.count + b.count);
    if (a.exponent == b.exponent) {
      const State merged = MergeAligned(a, b);
      if (InRange(merged.squares.high, merged.fourths.high)) return merged;
      const bool same_mean = a.mean.high == b.mean.high && a.mean.low == b.mean.low;
      if (same_mean && merged.squares.high == 0) return merged;
    }
    const int64_t a_size = Magnitude(a);
    const int64_t b_size = Magnitude(b);
    const int64_t exponent = (a_size > b_size ? a_size : b_size) - kScaledMagnitude;
    return MergeAligned(Rescaled(a, exponent), Rescaled(b, exponent));
  }

  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.count == 0; }

  // SciPy's definitions. The corrections for bias are written in r = 1 / N, so that r = 0 leaves
  // them out, as SciPy also does where there are too few samples.
  TDREDUCE_HOST_DEVICE static double Finalize(const State& state, const Statistic&,
                                              const Finish& finish) {
    const double squares = state.squares.value();
    if (!(squares > 0)) return kNaN;
    const double count = state.count;
    const double unit = finish.correction;
    if (finish.kind == Finish::kSkew) {
      const double skew = state.cubes.value() / squares * (std::sqrt(count) / std::sqrt(squares));
      const double r = count > 2 * unit ? unit / count : 0;
      return skew * (std::sqrt(1 - r) / (1 - 2 * r));
    }
    const double kurtosis = state.fourths.value() / squares / squares * count;
    const double r = count > 3 * unit ? unit / count : 0;
    const double excess =
        (1 - r) * ((1 + r) * kurtosis - 3 * (1 - r)) / ((1 - 2 * r) * (1 - 3 * r));
    if (finish.kind == Finish::kExcessKurtosis) return excess;
    return r == 0 ? kurtosis : excess + 3;
  }

  static State Lightened(const State& state, int shift) {
    if (state.count == 0) return {};
    if (!IsFinite(state.squares.high)) return NotFinite(LighterCount(state.count, shift));
    const State scaled = Rescaled(state, Magnitude(state) - kScaledMagnitude);
    return {LighterCount(state.count, shift), scaled.mean,
            Scaled(scaled.squares, -shift),   Scaled(scaled.cubes, -shift),
            Scaled(scaled.fourths, -shift),   scaled.exponent};
  }

  static bool LosesDigits(const State& state, int exponent) {
    return exponent > 0 && state.count > 0 && state.count < DBL_MIN;
  }

  static constexpr auto Fields(const Statistic&) {
    return std::to_array<StateField>({{"count", offsetof(State, count)},
                                      {"mean", offsetof(State, mean.high)},
                                      {"mean_error", offsetof(State, mean.low)},
                                      {"squares", offsetof(State, squares.high)},
                                      {"squares_error", offsetof(State, squares.low)},
                                      {"cubes", offsetof(State, cubes.high)},
                                      {"cubes_error", offsetof(State, cubes.low)},
                                      {"fourths", offsetof(State, fourths.high)},
                                      {"fourths_error", offsetof(State, fourths.low)},
                                      {"exponent", offsetof(State, exponent), DType::kInt64}});
  }

  static bool IsPlausible(const State& state, const StateOrigin& origin) {
    if (!origin.Allows(state.count, state.exponent)) return false;
    return !IsFinite(state.squares.high) ||
           (state.squares.high >= 0 && IsFinite(state.mean.value()) &&
            IsFinite(state.cubes.value()) && IsFinite(state.fourths.value()));
  }

 private:
  TDREDUCE_HOST_DEVICE static State NotFinite(double count) { return {count, {kNaN}, {kNaN}}; }

  // The pairwise update of Pebay, with each side's sums moved by the distance of its own mean from
  // the new one. The mean moves from the heavier side, where the step and its error are smaller.
  TDREDUCE_HOST_DEVICE static State MergeAligned(const State& a, const State& b) {
    const double count = a.count + b.count;
    const double delta = (b.mean.high - a.mean.high) + (b.mean.low - a.mean.low);
    const bool a_is_heavy = a.count >= b.count;
    const double step = delta * ((a_is_heavy ? b.count : a.count) / count);
    const double to_a = a_is_heavy ? -step : step - delta;
    const double to_b = a_is_heavy ? delta - step : step;
    const double squares = (a_is_heavy ? b.count * to_b : -a.count * to_a) * delta;
    const double a_part = to_a * a.squares.high;
    const double b_part = to_b * b.squares.high;
    const double cubes = squares * (to_a + to_b) + 3 * (a_part + b_part);
    const double fourths = squares * (to_a * to_a + to_a * to_b + to_b * to_b) +
                           6 * (to_a * a_part + to_b * b_part) +
                           4 * (to_a * a.cubes.high + to_b * b.cubes.high);
    return {count,
            a_is_heavy ? a.mean + Compensated{step} : b.mean + Compensated{-step},
            a.squares + b.squares + Compensated{squares},
            a.cubes + b.cubes + Compensated{cubes},
            a.fourths + b.fourths + Compensated{fourths},
            a.exponent};
  }

  // The binary exponent of the larger of the mean and the fourth root of the fourths. Without a
  // size it is -2048, below that of any double, so that the other side of a merge sets the scale.
  TDREDUCE_HOST_DEVICE static int64_t Magnitude(const State& state) {
    const double size =
        std::fmax(std::fabs(state.mean.value()), std::sqrt(std::sqrt(state.fourths.high)));
    return size > 0 && IsFinite(size) ? state.exponent + std::ilogb(size) : -2048;
  }

  TDREDUCE_HOST_DEVICE static State Rescaled(const State& state, int64_t exponent) {
    const auto shift = static_cast<int>(state.exponent - exponent);
    return {state.count,
            Scaled(state.mean, shift),
            Scaled(state.squares, 2 * shift),
            Scaled(state.cubes, 3 * shift),
            Scaled(state.fourths, 4 * shift),
            exponent};
  }
};

}  // namespace tdreduce
