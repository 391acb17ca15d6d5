#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>

#include "engine/stats/families.h"
#include "tdreduce/dtype.h"

// The inner loops: Fold(F{}, samples, statistic) is the state of one thread's TileSamples or
// DeviceSamples. For sums and moments a thread has at most 256 samples at a time, so a second pass
// finds them in shared memory or in cache.
namespace tdreduce::gpu {

__device__ inline bool IsWideInteger(DType dtype) {
  return dtype == DType::kInt64 || dtype == DType::kUInt64;
}

// Calls `visit(x, residual, weight)` for 64-bit integers, each of which is exactly x + residual.
template <class Samples, class Visitor>
__device__ __forceinline__ void ForEachWideInteger(const Samples& samples, Visitor&& visit) {
  samples.template ForEach<int64_t, 1>([&](int64_t x, double weight, int) {
    const auto bits = static_cast<uint64_t>(x);
    const bool is_signed = samples.dtype == DType::kInt64;
    visit(is_signed ? static_cast<double>(x) : static_cast<double>(bits),
          is_signed ? Residual(x) : Residual(bits), weight);
  });
}

// For any family: merging is the whole loop. The overloads below are faster for theirs.
template <class F, class Samples>
__device__ __forceinline__ typename F::State Fold(F, const Samples& samples,
                                                  const Statistic& statistic) {
  typename F::State state;
  if constexpr (ReadsResiduals<F>) {
    if (IsWideInteger(samples.dtype)) {
      ForEachWideInteger(samples, [&](double x, double residual, double weight) {
        state = F::Merge(state, F::OfInteger(x, residual, weight), statistic);
      });
      return state;
    }
  }
  samples.template ForEach<typename F::Input, 4>(
      [&](typename F::Input x, double weight, int sample) {
        state = F::Merge(state, F::Of(x, weight, samples.Position(sample), statistic), statistic);
      });
  return state;
}

template <class Samples>
__device__ __forceinline__ Sum::State Fold(Sum, const Samples& samples,
                                           const Statistic& statistic) {
  const Term term = statistic.term;
  const bool has_float64 = samples.HasFloat64();
  Compensated total;
  double count = 0;
  if (term == Term::kValue && IsWideInteger(samples.dtype) && !has_float64) {
    ForEachWideInteger(samples, [&](double x, double residual, double weight) {
      total = total + Compensated{weight * x, weight * residual};
      count += weight;
    });
    return {TwoSum(total.high, total.low), count};
  }
  if (term == Term::kValue && !has_float64 && !statistic.precise) {
    samples.template ForEach<double>([&](double x, double weight, int) {
      total.high += weight * x;
      count += weight;
    });
    return {total, count};
  }
  const bool weighted = samples.HasWeights();
  for (int exponent = 0, pass = 1;; ++pass) {
    const double scale = Scaled(1.0, -exponent);
    samples.template ForEach<double, 4>([&](double x, double weight, int) {
      const Compensated sum = TwoSum(total.high, weight * Sum::TermOf(x * scale, term));
      total = {sum.high, total.low + sum.low};
      count += weight;
    });
    const bool may_rescale = has_float64 && pass < Sum::MaxPasses(weighted);
    const int better = may_rescale ? Sum::Rescale(total.high, term, weighted, exponent) : exponent;
    if (better == exponent) return Sum::FromLoop(total, count, exponent, term);
    exponent = better;
    total = {};
    count = 0;
  }
}

template <class Samples>
__device__ __forceinline__ Moments::State Fold(Moments, const Samples& samples,
                                               const Statistic& statistic) {
  const bool has_float64 = samples.HasFloat64();
  const bool is_wide_integer = IsWideInteger(samples.dtype);
  const bool precise = statistic.precise || has_float64 || is_wide_integer;
  const double slack = precise ? Moments::kPreciseSlack : Moments::kNarrowSlack;
  Moments::Loop loop;
  const auto add_precisely = [&](double deviation, double weight) {
    const Compensated squares = TwoSum(loop.squares.high, weight * deviation * deviation);
    loop.squares = {squares.high, loop.squares.low + squares.low};
    loop.sum += weight * deviation;
    loop.count += weight;
  };
  // Doubles near 2^63 are 2048 apart, too coarse a shift, so such integers have a two-part one.
  const double first = samples.First();
  const double origin = is_wide_integer ? first : 0;
  loop.shift = first - origin;
  for (int pass = 1;; ++pass) {
    loop = {0, loop.shift, 0, {}, loop.exponent};
    const double scale = Scaled(1.0, -loop.exponent);
    if (!precise) {
      samples.template ForEach<double>([&](double x, double weight, int) {
        const double deviation = x - loop.shift;
        loop.squares.high = std::fma(weight * deviation, deviation, loop.squares.high);
        loop.sum += weight * deviation;
        loop.count += weight;
      });
    } else if (is_wide_integer) {
      ForEachWideInteger(samples, [&](double x, double residual, double weight) {
        const Compensated distance = TwoSum(x, -origin);
        add_precisely((distance.high * scale - loop.shift) + (distance.low + residual) * scale,
                      weight);
      });
    } else {
      samples.template ForEach<double, 4>(
          [&](double x, double weight, int) { add_precisely(x * scale - loop.shift, weight); });
    }
    // Wide integers are only ever scaled down: scaling up could overflow a large origin.
    const bool may_rescale = has_float64 && (!is_wide_integer || !IsFinite(loop.squares.high));
    if (pass == Moments::kMaxPasses || !Moments::Refine(loop, slack, may_rescale)) break;
  }
  Moments::State state = Moments::FromLoop(loop);
  if (is_wide_integer) state.mean = Compensated{Scaled(origin, -loop.exponent)} + state.mean;
  return state;
}

template <class Key, class Samples>
__device__ __forceinline__ typename ExtremumOf<Key>::State Fold(ExtremumOf<Key>,
                                                                const Samples& samples,
                                                                const Statistic& statistic) {
  using F = ExtremumOf<Key>;
  Key best = 0;
  int best_sample = -1;
  if (statistic.term == Term::kPosition) {
    samples.template ForEach<Key, 1>([&](Key x, double, int sample) {
      if (best_sample >= 0 && statistic.smallest) return;
      best = F::Orient(x, statistic);
      best_sample = sample;
    });
    if (best_sample < 0) return {};
    return {best, samples.Position(best_sample)};
  }
  samples.template ForEach<Key>([&](Key x, double weight, int sample) {
    const Key key = F::Of(x, weight, 0, statistic).key;
    const bool wins = best_sample < 0 || F::Beats(key, best);
    best = wins ? key : best;
    best_sample = wins ? sample : best_sample;
  });
  if (best_sample < 0) return {};
  return {best, samples.Position(best_sample)};
}

// The pivot is found first, so that each term is rounded once and never rescaled.
template <class Curve, class Samples>
__device__ __forceinline__ typename PivotedSum<Curve>::State Fold(PivotedSum<Curve>,
                                                                  const Samples& samples,
                                                                  const Statistic& statistic) {
  double pivot = Curve::Argument(samples.First());
  samples.template ForEach<double, 1>([&](double x, double, int) {
    const double argument = Curve::Argument(x);
    if (pivot == pivot && !Curve::Leads(pivot, argument, statistic)) pivot = argument;
  });
  if (pivot != pivot) return {kNaN, {1}};
  Compensated total;
  samples.template ForEach<double, 1>([&](double x, double, int) {
    total = total + Compensated{Curve::Ratio(Curve::Argument(x), pivot, statistic)};
  });
  return {pivot, total};
}

}  // namespace tdreduce::gpu
