#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "engine/stats/compensated.h"
#include "engine/stats/statistic.h"
#include "engine/stats/sum.h"
#include "engine/support/host_device.h"
#include "engine/tensor/element.h"

namespace tdreduce {

// The state of element `index` of `length`, counted in the direction of the scan. Running extrema
// take the last tie, as torch's do, where Merge takes the lowest position. So scans count positions
// from where they end.
template <class F>
TDREDUCE_HOST_DEVICE typename F::State ScanStateOf(typename F::Input x, int64_t index,
                                                   int64_t length, const Statistic& statistic) {
  return F::Of(x, 1, length - 1 - index, statistic);
}

// What a scan writes for a state. A position from ScanStateOf becomes an index along the dim.
template <class F>
TDREDUCE_HOST_DEVICE typename F::Result ScanResult(const typename F::State& state, int64_t length,
                                                   bool reverse, const Statistic& statistic,
                                                   const Finish& finish) {
  using Result = typename F::Result;
  if (finish.fills && F::IsEmpty(state)) return BitCastTo<Result>(finish.fill);
  const Result result = F::Finalize(state, statistic, finish);
  const bool is_index = finish.kind == Finish::kPosition && !F::IsEmpty(state);
  return is_index && !reverse ? static_cast<Result>(length - 1) - result : result;
}

// a * b, with the rounding error kept.
TDREDUCE_HOST_DEVICE inline Compensated Times(Compensated a, Compensated b) {
  const double product = a.high * b.high;
  return {product,
          std::fma(a.high, b.high, -product) + (a.high * b.low + a.low * (b.high + b.low))};
}

// total * discount^steps, by squaring. A discount of 0 drops even an infinity or a NaN.
TDREDUCE_HOST_DEVICE inline Compensated Discounted(Compensated total, double discount,
                                                   int64_t steps) {
  if (discount == 0 && steps > 0) return {};
  Compensated factor{discount};
  while (steps > 0 && IsFinite(total.high) && total.value() != 0) {
    // A factor whose square would lose digits to underflow is applied as it is. That ends the loop
    // soon: five such factors take any double to 0.
    if (steps % 2 == 1 || factor.high < 0x1p-450) {
      total = Times(total, factor);
      --steps;
    } else {
      factor = Times(factor, factor);
      steps /= 2;
    }
  }
  return total;
}

// The state after the elements of `next`, with no reset among them, for a scan that came to them
// with `carry`. Each element that counts multiplies a sum by the discount before it is added.
template <class F>
TDREDUCE_HOST_DEVICE typename F::State Continued(typename F::State carry,
                                                 const typename F::State& next, double discount,
                                                 const Statistic& statistic) {
  if constexpr (std::is_same_v<F, Sum>) {
    if (discount != 1) {
      carry.total = Discounted(carry.total, discount, static_cast<int64_t>(next.count));
    }
  }
  return F::Merge(carry, next, statistic);
}

}  // namespace tdreduce
