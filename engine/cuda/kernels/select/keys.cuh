#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "engine/cuda/kernels/elements.cuh"
#include "engine/cuda/kernels/select/select.h"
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

__device__ inline uint64_t KeyOfInteger(int64_t x, DType order) {
  return static_cast<uint64_t>(x) ^ (order == DType::kInt64 ? kTopBit : 0);
}

// Keys here are unsigned and begin at the top bit, for radix selection. This gives the signed key
// of stats/keys.h.
__device__ inline int64_t SignedKey(uint64_t key, DType order) {
  return static_cast<int64_t>(key ^ kTopBit) >> (64 - KeyBits(order));
}

// The number of the source that has the sample.
__device__ __forceinline__ int SourceOfSample(const SelectTask& task, int64_t sample) {
  int low = 0;
  int high = task.source_count;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (task.sources[middle].first_sample <= sample ? low : high) = middle;
  }
  return low;
}

struct WeightedKey {
  uint64_t key = 0;
  double weight = 0;  // 0 if it is left out.
};

// One sample of a cell. A NaN has a key beyond those of the infinities.
[[gnu::noinline]] __device__ inline WeightedKey LoadKey(const SelectTask& task, int64_t cell,
                                                        int64_t sample) {
  const SelectTask::StepSource& source = task.sources[SourceOfSample(task, sample)];
  const Elements& elements = source.elements;
  const int64_t offset =
      OffsetOf(source.kept, cell) + OffsetOf(source.reduced, sample - source.first_sample);
  if (IsFloat(task.order)) {
    const auto x = LoadElement<double>(elements.dtype, elements.data, offset);
    return {KeyOfReal(x, task.order), WeightOf(elements, offset, x, task.skip_nan)};
  }
  const auto x = LoadElement<int64_t>(elements.dtype, elements.data, offset);
  return {KeyOfInteger(x, task.order), WeightOf(elements, offset, x, /*skip_nan=*/false)};
}

// The sample's segment, or -1 if it is in none.
__device__ inline int64_t SegmentOf(const SegmentMap& segments, int64_t sample) {
  if (segments.index == nullptr) return 0;
  const auto value = LoadElement<int64_t>(segments.dtype, segments.index, sample);
  return value >= segments.first && value - segments.first < segments.count ? value - segments.first
                                                                            : -1;
}

__device__ inline Count LargerCount(Count a, Count b) { return a > b ? a : b; }

// For a mass that lies in memory as its low word and its high word.
__device__ inline Mass MassAt(const Count* words) { return Mass{words[1]} << 64 | words[0]; }
__device__ inline void AtomicAddMass(Count* words, Count mass) {
  if (atomicAdd(words, mass) + mass < mass) atomicAdd(words + 1, Count{1});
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
    const int low = SourceOfSample(task, first + begin);
    const int high = low + 1;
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
      samples.ForEach<int64_t>(
          [&](int64_t x, double, int sample) { visit(KeyOfInteger(x, order), sample); });
    }
    begin += (stop - begin + stride - 1) / stride * stride;
  }
  return has_nan;
}

// The two ranks that a quantile needs among `count` keys. Both are 0 if there are none.
__device__ inline Ranks RanksWanted(const SelectTask& task, int quantile, int64_t count) {
  return count == 0 ? Ranks{} : RanksOf(task.quantiles[quantile].q, count, task.interpolation);
}

// What a cell's quantile follows from. It lies `fraction` of the way between two keys.
struct Bracket {
  bool is_empty = false;
  bool has_nan = false;
  uint64_t lower = 0;
  uint64_t upper = 0;
  double fraction = 0;
};

__device__ inline void StoreQuantile(const SelectTask& task, int64_t cell, int quantile,
                                     const Bracket& bracket) {
  const auto store = [&](auto value) {
    StoreElement(task.output.dtype, task.output.data,
                 task.quantiles[quantile].index * task.result_cells + cell, value);
  };
  const auto [is_empty, has_nan, lower, upper, fraction] = bracket;
  if (is_empty && !IsFloat(task.output.dtype)) return store(task.empty_integer);
  double real = has_nan ? kNaN : task.empty_value;
  if (!is_empty && !has_nan) {
    if (fraction == 0 && task.order == DType::kUInt64) return store(lower);
    if (fraction == 0 && task.order == DType::kInt64) {
      return store(static_cast<int64_t>(lower ^ kTopBit));
    }
    real = Interpolate(RealOfKey(lower, task.order), RealOfKey(upper, task.order), fraction);
  }
  store(real);
}

// `lower` and `upper` are the keys of RanksWanted.
__device__ inline void WriteQuantile(const SelectTask& task, int64_t cell, int quantile,
                                     int64_t count, bool has_nan, uint64_t lower, uint64_t upper) {
  StoreQuantile(task, cell, quantile,
                {count == 0, has_nan, lower, upper, RanksWanted(task, quantile, count).fraction});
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
