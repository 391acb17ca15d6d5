#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "engine/cuda/kernels/tasks.h"
#include "engine/tensor/element.h"

// Reads tensors where they lie in device memory. What few requests need is kept out of line, so
// that it is compiled once per kernel and not once per loop.
namespace tdreduce::gpu {

// As OffsetOf in layout.h, in the arithmetic of `Index`.
template <class Index>
__device__ __forceinline__ Index OffsetAs(const Indexer& indexer, Index index) {
  Index offset = 0;
#pragma unroll 1
  for (int i = 0; i < indexer.inner_count; ++i) {
    const auto size = static_cast<Index>(indexer.inner[i].size);
    offset += index % size * static_cast<Index>(indexer.inner[i].stride);
    index /= size;
  }
  return offset + index * static_cast<Index>(indexer.outer_stride);
}

[[gnu::noinline]] __device__ inline int64_t OffsetInRuns(const Indexer& indexer, int64_t index) {
  return static_cast<int64_t>(OffsetAs<uint64_t>(indexer, index));
}

__device__ __forceinline__ int64_t OffsetOf(const Indexer& indexer, int64_t index) {
  return indexer.inner_count == 0 ? index * indexer.outer_stride : OffsetInRuns(indexer, index);
}

[[gnu::noinline]] __device__ inline double FilteredWeight(const Elements& elements,
                                                          int64_t offset) {
  const Factor& mask = elements.mask;
  const Factor& weights = elements.weights;
  if (mask.present() && mask.data[OffsetOf(mask.runs, offset)] == std::byte{0}) return 0;
  if (!weights.present()) return 1;
  return LoadElement<double>(weights.dtype, weights.data, OffsetOf(weights.runs, offset)) *
         weights.scale;
}

// The weight of `x`, which is the element at `offset`: 0 if it is left out.
template <class Input>
__device__ __forceinline__ double WeightOf(const Elements& elements, int64_t offset, Input x,
                                           bool skip_nan) {
  if (skip_nan && x != x) return 0;
  return elements.filtered() ? FilteredWeight(elements, offset) : 1;
}

// Calls `visit(x, weight, sample, offset)` in order for the samples begin, begin + stride, ...
// before `end`, left out or not. kBatch loads are in flight at once.
template <class Input, int kBatch = 4, class Locator, class Visitor>
__device__ __forceinline__ void ForEachElement(const Elements& elements, const Locator& locator,
                                               int begin, int end, int stride, bool skip_nan,
                                               Visitor&& visit) {
#pragma unroll 1
  for (int first = begin; first < end; first += kBatch * stride) {
    int64_t offsets[kBatch];
    Input x[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      offsets[i] = locator.Offset(first + i * stride < end ? first + i * stride : first);
    }
    VisitDType(elements.dtype, [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 elements are numbers.
        x[i] = static_cast<Input>(Widen(reinterpret_cast<const T*>(elements.data)[offsets[i]]));
      }
    });
    // Shifting the batch along keeps it in registers with one copy of the visitor.
#pragma unroll 1
    for (int left = kBatch, sample = first; left > 0 && sample < end; --left, sample += stride) {
      visit(x[0], WeightOf(elements, offsets[0], x[0], skip_nan), sample, offsets[0]);
#pragma unroll
      for (int i = 1; i < kBatch; ++i) {
        x[i - 1] = x[i];
        offsets[i - 1] = offsets[i];
      }
    }
  }
}

// Finds the samples of one cell of a layout, counted from sample `first`.
struct RunLocator {
  const Indexer& reduced;
  int64_t cell_offset = 0;
  int64_t first = 0;
  int64_t first_position = 0;

  __device__ int64_t Offset(int sample) const {
    return cell_offset + OffsetOf(reduced, first + sample);
  }
  __device__ int64_t Position(int sample) const { return first_position + sample; }
};

// As TileSamples, but in device memory, and with the mask and the weights.
template <class Locator>
struct DeviceSamples {
  const Elements& elements;
  Locator locator;
  int begin = 0;
  int end = 0;
  int stride = 1;
  bool skip_nan = false;
  DType dtype = elements.dtype;

  __device__ bool HasFloat64() const {
    return dtype == DType::kFloat64 ||
           (elements.weights.present() && elements.weights.dtype == DType::kFloat64);
  }
  __device__ bool HasWeights() const { return elements.weights.present(); }
  __device__ int64_t Position(int sample) const { return locator.Position(sample); }

  template <class Input, int = 0, class Visitor>
  __device__ __forceinline__ void ForEach(Visitor&& visit) const {
    ForEachElement<Input>(elements, locator, begin, end, stride, skip_nan,
                          [&](Input x, double weight, int sample, int64_t) {
                            if (weight != 0) visit(x, weight, sample);
                          });
  }

  __device__ __forceinline__ double First() const {
    for (int sample = begin; sample < end; sample += stride) {
      const int64_t offset = locator.Offset(sample);
      const auto x = LoadElement<double>(dtype, elements.data, offset);
      if (WeightOf(elements, offset, x, skip_nan) != 0) return x;
    }
    return 0;
  }
};

}  // namespace tdreduce::gpu
