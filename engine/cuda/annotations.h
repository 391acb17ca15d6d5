#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

// These tell the host harness how a slot's memory is shared out, so that it can catch a kernel that
// strays from its arrays. With a real GPU they do nothing.
namespace tdreduce::gpu {

#ifdef CUDA_HOST_HARNESS
using cuda_host::MarkArray;
using cuda_host::MarkUnused;
#else
// Nothing that this allocation holds will be read again, and it has no arrays yet.
inline void MarkUnused(std::byte* /*allocation*/) {}
// Kernels may use this range.
inline void MarkArray(const std::byte* /*data*/, int64_t /*bytes*/) {}
#endif

}  // namespace tdreduce::gpu
