#pragma once

// Marks code that both the CPU engine and the CUDA kernels run.
#ifdef __CUDACC__
#define TDREDUCE_HOST_DEVICE __host__ __device__
#else
#define TDREDUCE_HOST_DEVICE
#endif
