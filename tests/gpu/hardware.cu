#include <algorithm>
#include <array>
#include <cub/device/device_reduce.cuh>
#include <functional>
#include <stdexcept>

#include "tests/gpu/device.h"

// The linker sends the engine's launches here.
extern "C" {
cudaError_t __real_cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**);
cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel,
                                       void** arguments) {
  tdreduce::testing::NoteLaunch(kernel);
  return __real_cudaLaunchKernelExC(config, kernel, arguments);
}
}

namespace tdreduce::testing {
namespace {

void Must(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

// The median of several runs.
double DeviceSeconds(const std::function<cudaError_t()>& enqueue) {
  cudaEvent_t begin = nullptr;
  cudaEvent_t end = nullptr;
  Must(cudaEventCreate(&begin));
  Must(cudaEventCreate(&end));
  std::array<float, 9> milliseconds;
  for (float& run : milliseconds) {
    Must(enqueue());  // Keeps the device busy, so that the launch's latency is not counted.
    Must(cudaEventRecord(begin));
    Must(enqueue());
    Must(cudaEventRecord(end));
    Must(cudaEventSynchronize(end));
    Must(cudaEventElapsedTime(&run, begin, end));
  }
  Must(cudaEventDestroy(begin));
  Must(cudaEventDestroy(end));
  std::sort(milliseconds.begin(), milliseconds.end());
  return milliseconds[milliseconds.size() / 2] / 1e3;
}

}  // namespace

bool IsRealGpu() { return true; }

std::optional<double> CubSumSeconds(const float* values, int64_t count) {
  float* input = nullptr;
  Must(cudaMalloc(&input, (count + 1) * sizeof(float)));
  Must(cudaMemcpy(input, values, count * sizeof(float), cudaMemcpyHostToDevice));
  void* scratch = nullptr;
  size_t scratch_bytes = 0;
  const auto sum = [&] {
    return cub::DeviceReduce::Sum(scratch, scratch_bytes, input, input + count, count);
  };
  Must(sum());  // Without scratch memory it only says how much it needs.
  Must(cudaMalloc(&scratch, scratch_bytes));
  const double seconds = DeviceSeconds(sum);
  Must(cudaFree(scratch));
  Must(cudaFree(input));
  return seconds;
}

std::optional<double> PinnedCopySeconds(int64_t bytes) {
  void* pinned = nullptr;
  void* device = nullptr;
  Must(cudaMallocHost(&pinned, bytes));
  Must(cudaMalloc(&device, bytes));
  const double seconds =
      DeviceSeconds([&] { return cudaMemcpyAsync(device, pinned, bytes, cudaMemcpyHostToDevice); });
  Must(cudaFree(device));
  Must(cudaFreeHost(pinned));
  return seconds;
}

}  // namespace tdreduce::testing
