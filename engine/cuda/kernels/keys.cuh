#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "engine/cuda/kernels/elements.cuh"
#include "engine/cuda/kernels/select.h"
#include "engine/stats/quantile.h"

// From elements to keys, and from keys to quantiles.
namespace tdreduce::gpu {

inline constexpr uint64_t kTopBit = uint64_t{1} << 63;

// The digits above the lowest `shift` bits, for a shift of up to 64.
__device__ inline uint64_t PrefixOf(uint64_t key, int shift) {
  return shift == 64 ? 0 : key >> shift << shift;
}

__device__ inline uint64_t KeyOfReal(double x, DType order) {
  const uint64_t bits = order == DType::kFloat32
                            ? uint64_t{BitCastTo<uint32_t>(static_cast<float>(x))} << 32
                            : BitCastTo<uint64_t>(x);
  const uint64_t key = (bits & kTopBit) != 0 ? ~bits : bits | kTopBit;
  return order == DType::kFloat32 ? PrefixOf(key, 32) : key;
}

__device__ inline double RealOfKey(uint64_t key, DType order) {
  if (order == DType::kUInt64) return static_cast<double>(key);
  if (order == DType::kInt64) return static_cast<double>(static_cast<int64_t>(key ^ kTopBit));
  const uint64_t bits = (key & kTopBit) != 0 ? key ^ kTopBit : ~key;
  return order == DType::kFloat32 ? BitCastTo<float>(static_cast<uint32_t>(bits >> 32))
                                  : BitCastTo<double>(bits);
}

// Calls `visit(key, sample)` for those of the samples first + begin, first + begin + stride, ...
// before first + end that count, with `sample` counted from `first`. NaN has no key: the result
// says whether one was met and not skipped.
template <class Visitor>
__device__ __forceinline__ bool ForEachKey(const SelectTask& task, int64_t cell, int64_t first,
                                           int begin, int end, int stride, Visitor&& visit) {
  const DType order = task.order;
  bool has_nan = false;
  while (begin < end) {
    int low = 0;
    int high = task.source_count;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (task.sources[middle].first_sample <= first + begin ? low : high) = middle;
    }
    const SelectTask::StepSource& source = task.sources[low];
    const int64_t left = high < task.source_count ? task.sources[high].first_sample - first : end;
    const int stop = left < end ? static_cast<int>(left) : end;
    const RunLocator locator = {source.reduced, OffsetOf(source.kept, cell),
                                first - source.first_sample};
    const DeviceSamples<RunLocator> samples = {source.elements, locator,      begin, stop,
                                               stride,          task.skip_nan};
    if (IsFloat(order)) {
      samples.ForEach<double>([&](double x, double, int sample) {
        has_nan |= x != x;
        if (x == x) visit(KeyOfReal(x, order), sample);
      });
    } else {
      samples.ForEach<int64_t>([&](int64_t x, double, int sample) {
        visit(static_cast<uint64_t>(x) ^ (order == DType::kInt64 ? kTopBit : 0), sample);
      });
    }
    begin += (stop - begin + stride - 1) / stride * stride;
  }
  return has_nan;
}

// Ranks 0 for a cell without keys.
__device__ inline Ranks RanksWanted(const SelectTask& task, int quantile, int64_t count) {
  return count == 0 ? Ranks{} : RanksOf(task.quantiles[quantile].q, count, task.interpolation);
}

// `lower` and `upper` are the keys of RanksWanted.
__device__ inline void WriteQuantile(const SelectTask& task, int64_t cell, int quantile,
                                     int64_t count, bool has_nan, uint64_t lower, uint64_t upper) {
  const auto store = [&](auto value) {
    StoreElement(task.output.dtype, task.output.data,
                 task.quantiles[quantile].index * task.cut.cells + cell, value);
  };
  if (count == 0 && !IsFloat(task.output.dtype)) return store(task.empty_integer);
  const double fraction = RanksWanted(task, quantile, count).fraction;
  double real = has_nan ? kNaN : task.empty_value;
  if (count > 0 && !has_nan) {
    if (fraction == 0 && task.order == DType::kUInt64) return store(lower);
    if (fraction == 0 && task.order == DType::kInt64) {
      return store(static_cast<int64_t>(lower ^ kTopBit));
    }
    real = Interpolate(RealOfKey(lower, task.order), RealOfKey(upper, task.order), fraction);
  }
  store(real);
}

// Finds the bin that holds `rank`, and makes the rank count from the start of that bin.
template <int kBins, class Bin, class Rank>
__device__ __forceinline__ uint64_t BinOfRank(const Bin* bins, Rank& rank) {
  int bin = 0;
  for (; bin < kBins - 1 && rank >= static_cast<Rank>(bins[bin]); ++bin) {
    rank -= static_cast<Rank>(bins[bin]);
  }
  return bin;
}

}  // namespace tdreduce::gpu
