#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/launch.h"

namespace tdreduce::gpu {

inline constexpr int kCopyBlockElements = 1024;

// Copies the bits of a DeviceView's elements to `packed`, or from it if it `scatters`.
struct CopyTask {
  int32_t first_block = 0;
  int32_t element_bytes = 1;
  bool scatters = false;
  int64_t count = 0;
  std::byte* packed = nullptr;
  std::byte* data = nullptr;  // These four are the view's.
  Indexer strides;
  int64_t first = 0;
  Indexer places;
};

cudaError_t LaunchCopy(const TaskTable<CopyTask>& table, cudaStream_t stream);

}  // namespace tdreduce::gpu
