#pragma once

#include <cuda_pipeline.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/block.cuh"
#include "engine/cuda/kernels/elements.cuh"
#include "engine/cuda/kernels/tasks.h"

// Copies a tile from device memory to the start of shared memory. The copies bypass registers, so
// all of a thread's loads, eight of 16 bytes for a full tile, are in flight at once.
namespace tdreduce::gpu {

// A range of the cells, or of the samples, of a piece.
struct Span {
  Indexer indexer;
  int first = 0;
  int count = 0;

  // In elements, for the i-th of the range.
  __device__ uint32_t Offset(int i) const {
    return OffsetAs(indexer, static_cast<uint32_t>(first + i));
  }
};

__device__ __forceinline__ void StageRange(const std::byte* from, int bytes) {
  const int whole = bytes - bytes % kVectorBytes;
  for (int at = ThreadIndex() * kVectorBytes; at < whole; at += kBlockThreads * kVectorBytes) {
    __pipeline_memcpy_async(shared_memory + at, from + at, kVectorBytes);
  }
  if (const int at = whole + ThreadIndex(); at < bytes) shared_memory[at] = from[at];
}

// Neighbouring threads take neighbouring units of a line.
template <int kUnitBytes>
__device__ __forceinline__ void StageUnits(const FoldTask& task, const Span& lines,
                                           const Span& across) {
  const std::byte* const data = task.elements.data;
  const int64_t element_bytes = task.element_bytes;
  const int pitch = task.tiling.pitch;
  const int unit_elements = kUnitBytes / task.element_bytes;
  const int line_units = across.count * task.element_bytes / kUnitBytes;
  const int line_step = kBlockThreads / line_units;
  const int unit_step = kBlockThreads % line_units;
  int unit = ThreadIndex() % line_units;
  for (int line = ThreadIndex() / line_units; line < lines.count; line += line_step) {
    const std::byte* from =
        data + (lines.Offset(line) + across.Offset(unit * unit_elements)) * element_bytes;
    std::byte* to = shared_memory + line * pitch + unit * kUnitBytes;
    if constexpr (kUnitBytes >= 4) {
      __pipeline_memcpy_async(to, from, kUnitBytes);
    } else if constexpr (kUnitBytes == 2) {
      *reinterpret_cast<uint16_t*>(to) = *reinterpret_cast<const uint16_t*>(from);
    } else {
      *to = *from;
    }
    unit += unit_step;
    if (unit >= line_units) {
      unit -= line_units;
      ++line;
    }
  }
}

// Line i of the tile gets the elements at lines.Offset(i) + across.Offset(j), for every j. Returns
// when this thread's copies have landed; those of the others need a barrier.
__device__ __forceinline__ void StageTile(const FoldTask& task, const Span& lines,
                                          const Span& across) {
  if (task.tiling.contiguous) {
    const int64_t offset = lines.Offset(0) + across.Offset(0);
    StageRange(task.elements.data + offset * task.element_bytes,
               lines.count * across.count * task.element_bytes);
  } else {
    // clang-format off
    switch (task.tiling.unit_bytes) {
      case 16: StageUnits<16>(task, lines, across); break;
      case 8: StageUnits<8>(task, lines, across); break;
      case 4: StageUnits<4>(task, lines, across); break;
      case 2: StageUnits<2>(task, lines, across); break;
      default: StageUnits<1>(task, lines, across);
    }
    // clang-format on
  }
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

}  // namespace tdreduce::gpu
