#pragma once

// Marks code that both the CPU engine and the CUDA kernels run.
#ifdef __CUDACC__
#define TDREDUCE_HOST_DEVICE __host__ __device__
#else
#define TDREDUCE_HOST_DEVICE
#endif

namespace tdreduce {

// Follows a switch that names every value of an enum, where the value has been validated.
[[noreturn]] TDREDUCE_HOST_DEVICE inline void Unreachable() {
#ifdef __CUDA_ARCH__
  __builtin_unreachable();
#else
  __builtin_trap();
#endif
}

}  // namespace tdreduce
