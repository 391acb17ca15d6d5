// Packs and unpacks resident tensors that are not dense. Neighbouring threads take neighbouring
// elements of the packed side.
#include "engine/cuda/kernels/copy.h"

#include <cstdint>

#include "engine/cuda/kernels/block.cuh"
#include "engine/cuda/kernels/elements.cuh"

namespace tdreduce::gpu {
namespace {

template <class Bits>
__device__ __forceinline__ void CopyBits(const CopyTask& task, int64_t element, int64_t offset) {
  Bits* const packed = reinterpret_cast<Bits*>(task.packed) + element;
  Bits* const spread = reinterpret_cast<Bits*>(task.data) + offset;
  if (task.scatters) {
    *spread = *packed;
  } else {
    *packed = *spread;
  }
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    CopyKernel(TaskTable<CopyTask> table) {
  const CopyTask& task = TaskOfBlock(table);
  const int64_t begin = int64_t{BlockIndex() - task.first_block} * kCopyBlockElements;
  for (int own = ThreadIndex(); own < kCopyBlockElements && begin + own < task.count;
       own += kBlockThreads) {
    const int64_t element = begin + own;
    const int64_t offset = OffsetOf(task.strides, task.first + OffsetOf(task.places, element));
    // clang-format off
    switch (task.element_bytes) {
      case 8: CopyBits<uint64_t>(task, element, offset); break;
      case 4: CopyBits<uint32_t>(task, element, offset); break;
      case 2: CopyBits<uint16_t>(task, element, offset); break;
      default: CopyBits<uint8_t>(task, element, offset);
    }
    // clang-format on
  }
}

}  // namespace

cudaError_t LaunchCopy(const TaskTable<CopyTask>& table, cudaStream_t stream) {
  return Launch(CopyKernel, table, stream);
}

}  // namespace tdreduce::gpu
