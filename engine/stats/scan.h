#pragma once

#include <cstdint>

#include "engine/stats/statistic.h"
#include "engine/support/host_device.h"
#include "engine/tensor/element.h"

// Running extrema take the last tie, as torch's do, where Merge takes the lowest position. So scans
// count positions from the end.
namespace tdreduce {

template <class F>
TDREDUCE_HOST_DEVICE typename F::State ScanStateOf(typename F::Input x, int64_t index,
                                                   int64_t length, const Statistic& statistic) {
  return F::Of(x, 1, length - 1 - index, statistic);
}

template <class F>
TDREDUCE_HOST_DEVICE typename F::Result ScanResult(const typename F::State& state, int64_t length,
                                                   const Statistic& statistic,
                                                   const Finish& finish) {
  using Result = typename F::Result;
  if (finish.fills && F::IsEmpty(state)) return BitCastTo<Result>(finish.fill);
  const Result result = F::Finalize(state, statistic, finish);
  const bool is_index = finish.kind == Finish::kPosition && !F::IsEmpty(state);
  return is_index ? static_cast<Result>(length - 1) - result : result;
}

}  // namespace tdreduce
