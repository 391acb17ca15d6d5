#pragma once

#include <cstring>

// Marks code that both the CPU engine and the CUDA kernels run.
#ifdef __CUDACC__
#define TDREDUCE_HOST_DEVICE __host__ __device__
#else
#define TDREDUCE_HOST_DEVICE
#endif

// The same, for a dispatch around a kernel's loops. Past some size nvcc would make it a call, and
// spill the loops' registers.
#ifdef __CUDACC__
#define TDREDUCE_KERNEL_INLINE __host__ __device__ __forceinline__
#else
#define TDREDUCE_KERNEL_INLINE
#endif

namespace tdreduce {

// std::bit_cast, which GPU code cannot call.
template <class To, class From>
TDREDUCE_HOST_DEVICE To BitCastTo(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// Follows a switch that names every value of an enum, where the value has been validated.
[[noreturn]] TDREDUCE_HOST_DEVICE inline void Unreachable() {
#ifdef __CUDA_ARCH__
  __builtin_unreachable();
#else
  __builtin_trap();
#endif
}

}  // namespace tdreduce
