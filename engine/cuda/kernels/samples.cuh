#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "engine/tensor/element.h"

namespace tdreduce::gpu {

// The samples begin, begin + stride, ... before `end` that one thread takes from one cell of a
// tile in shared memory.
struct TileSamples {
  const std::byte* data = nullptr;  // Sample 0 of the cell, in shared memory.
  DType dtype = DType::kFloat32;
  int sample_bytes = 0;  // From one sample to the next.
  int begin = 0;
  int end = 0;
  int stride = 1;
  int64_t first_position = 0;  // Of sample 0, within the step.
  bool skip_nan = false;

  // Whether elements or weights span float64's range, so that a loop may have to be rescaled.
  __device__ bool HasFloat64() const { return dtype == DType::kFloat64; }
  __device__ static bool HasWeights() { return false; }
  __device__ int64_t Position(int sample) const { return first_position + sample; }

  // Calls `visit(x, weight, sample)` in order for each sample that counts. The dtype is looked at
  // once per kBatch loads, so each loop body is compiled once and not once per dtype.
  template <class Input, int kBatch = 8, class Visitor>
  __device__ __forceinline__ void ForEach(Visitor&& visit) const {
    int sample = begin;
    for (; sample + (kBatch - 1) * stride < end; sample += kBatch * stride) {
      VisitBatch<Input, kBatch>(sample, visit);
    }
    if constexpr (kBatch > 1) {
#pragma unroll 1
      for (; sample < end; sample += stride) VisitBatch<Input, 1>(sample, visit);
    }
  }

  // The first sample that counts, or 0 if none does.
  __device__ __forceinline__ double First() const {
    double first = 0;
    bool found = false;
    for (int sample = begin; sample < end && !found; sample += stride) {
      VisitBatch<double, 1>(sample, [&](double x, double, int) {
        first = x;
        found = true;
      });
    }
    return first;
  }

 private:
  template <class Input, int kCount, class Visitor>
  __device__ __forceinline__ void VisitBatch(int first, Visitor&& visit) const {
    Input x[kCount];
    const std::byte* element = data + first * sample_bytes;
    const int step = stride * sample_bytes;
    VisitDType(dtype, [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < kCount; ++i, element += step) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 elements are numbers.
        x[i] = static_cast<Input>(Widen(*reinterpret_cast<const T*>(element)));
      }
    });
    // Leaving elements out takes more instructions than summing them, so it has its own loop.
    if (kCount > 1 && !skip_nan) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) visit(x[i], 1.0, first + i * stride);
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (!skip_nan || x[i] == x[i]) visit(x[i], 1.0, first + i * stride);
    }
  }
};

}  // namespace tdreduce::gpu
