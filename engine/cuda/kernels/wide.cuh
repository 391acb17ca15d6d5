#pragma once

#include <cstdint>

#include "engine/cuda/kernels/block.cuh"
#include "engine/cuda/kernels/elements.cuh"
#include "engine/cuda/kernels/wide.h"

namespace tdreduce::gpu {

// The part of a cell's samples that a block has.
struct WidePart {
  int64_t number = 0;  // Among the parts of all cells.
  int64_t cell = 0;
  int32_t part = 0;
  int64_t first_sample = 0;

  __device__ WidePart(const WideWork& work, int32_t first_block)
      : number(BlockIndex() - first_block),
        cell(number / work.parts),
        part(static_cast<int32_t>(number % work.parts)),
        first_sample(int64_t{part} * work.part_samples) {}
};

template <class Input>
struct WeightedSample {
  Input x = 0;
  double weight = 0;  // 0 if it is left out.
};

// The source that has the sample, or past the last sample the last source. There must be one.
__device__ inline const WideWork::Source& SourceOfSample(const WideWork& work, int64_t sample) {
  int low = 0;
  int high = work.source_count;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (work.sources[middle].first_sample <= sample ? low : high) = middle;
  }
  return work.sources[low];
}

// One sample of one of the layouts' cells. Past the last sample, it is one that is left out.
template <class Input>
__device__ WeightedSample<Input> LoadSample(const WideWork& work, int64_t cell, int64_t sample) {
  if (work.source_count == 0) return {};
  const WideWork::Source& source = SourceOfSample(work, sample);
  sample -= source.first_sample;
  if (sample >= source.samples) return {};
  const int64_t offset = OffsetOf(source.kept, cell) + OffsetOf(source.reduced, sample);
  const auto x = LoadElement<Input>(source.elements.dtype, source.elements.data, offset);
  return {x, WeightOf(source.elements, offset, x, work.skip_nan)};
}

}  // namespace tdreduce::gpu
