#pragma once

// Stands in for the toolkit's header, so that the host compiler can build the CUDA engine
// unchanged. It declares what the engine uses and no more, under CUDA's own names and numbers.
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>
#include <utility>

#define CUDA_HOST_HARNESS

namespace cuda_host {

// A kernel's address does not reveal its launch bounds. So no launch may have more threads in a
// block than this, and no kernel may be bounded to fewer.
inline constexpr unsigned kMaxBlockThreads = 128;

template <unsigned kThreads>
constexpr int CheckLaunchBounds() {
  static_assert(kThreads >= kMaxBlockThreads, "a block can be larger than these launch bounds");
  return 16;  // Any alignment will do: an attribute is all that fits in the macro's place.
}

}  // namespace cuda_host

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, performance-enum-size)
#define CUDART_VERSION 13000
#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads, ...) __align__(::cuda_host::CheckLaunchBounds<(threads)>())
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern dim3 threadIdx;
extern dim3 blockIdx;
void __syncthreads(std::source_location barrier = std::source_location::current());

// A thread runs alone between barriers, so a plain update is atomic. Floats are refused: on a GPU
// their sum would depend on the schedule.
template <std::integral T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

template <std::integral T>
T atomicMax(T* address, T value) {
  return std::exchange(*address, *address < value ? value : *address);
}

enum cudaError_t : int {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorECCUncorrectable = 214,
  cudaErrorIllegalAddress = 700,
  cudaErrorMisalignedAddress = 716,
  cudaErrorLaunchFailure = 719,
  cudaErrorUnknown = 999,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2 };
inline constexpr unsigned cudaEnableDefault = 0;
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaHostRegisterDefault = 0;
inline constexpr unsigned cudaEventDefault = 0;
inline constexpr unsigned cudaEventBlockingSync = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

struct cudaDeviceProp {
  char name[256];
  size_t totalGlobalMem;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned version,
                                             unsigned flags, void* status);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t code);

cudaError_t cudaMalloc(std::byte** data, size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaMallocHost(std::byte** data, size_t bytes);
cudaError_t cudaFreeHost(void* data);
cudaError_t cudaHostRegister(void* data, size_t bytes, unsigned flags);
cudaError_t cudaHostUnregister(void* data);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t begin, cudaEvent_t end);

namespace cuda_host {

// These two are for engine/cuda/annotations.h. The first fills the allocation with poison.
void MarkUnused(std::byte* allocation);
void MarkArray(const std::byte* data, int64_t bytes);

// While it lives, the loads and stores of its thread are checked as a kernel's, or are not.
class Watch {
 public:
  explicit Watch(bool on);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

 private:
  bool was_;
};

// Runs one thread of a kernel with its accesses checked. It takes copies of the arguments, since
// those of the launch lie in host memory, which a kernel may not read.
template <class Kernel, class... Arguments>
void RunWatched(Kernel kernel, Arguments... arguments) {
  const Watch watch(true);
  kernel(arguments...);
}

cudaError_t EnqueueKernel(const cudaLaunchConfig_t& config, std::function<void()> thread,
                          const void* kernel = nullptr);

}  // namespace cuda_host

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  return cuda_host::EnqueueKernel(
      *config, [=] { cuda_host::RunWatched(kernel, arguments...); },
      reinterpret_cast<const void*>(kernel));
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, performance-enum-size)
