#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cub/device/device_reduce.cuh>

#include "tests/gpu/peers.h"

namespace tdreduce {
namespace {

void Must(cudaError_t code) {
  if (code == cudaSuccess) return;
  std::fprintf(stderr, "CUDA failed in a peer's benchmark: %s\n", cudaGetErrorString(code));
  std::exit(1);
}

double DeviceSeconds(const std::function<cudaError_t()>& enqueue) {
  cudaEvent_t begin = nullptr;
  cudaEvent_t end = nullptr;
  Must(cudaEventCreate(&begin));
  Must(cudaEventCreate(&end));
  const double seconds = Median([&] {
    Must(enqueue());  // Keeps the device busy, so that the launch's latency is not counted.
    Must(cudaEventRecord(begin));
    Must(enqueue());
    Must(cudaEventRecord(end));
    Must(cudaEventSynchronize(end));
    float milliseconds = 0;
    Must(cudaEventElapsedTime(&milliseconds, begin, end));
    return milliseconds / 1e3;
  });
  Must(cudaEventDestroy(begin));
  Must(cudaEventDestroy(end));
  return seconds;
}

}  // namespace

double Median(const std::function<double()>& seconds) {
  seconds();
  std::array<double, 9> runs;
  std::generate(runs.begin(), runs.end(), seconds);
  std::sort(runs.begin(), runs.end());
  return runs[runs.size() / 2];
}

double CubSumSeconds(const float* values, int64_t count) {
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

double PinnedCopySeconds(const void* pinned, int64_t bytes) {
  void* device = nullptr;
  Must(cudaMalloc(&device, bytes));
  const double seconds =
      DeviceSeconds([&] { return cudaMemcpyAsync(device, pinned, bytes, cudaMemcpyHostToDevice); });
  Must(cudaFree(device));
  return seconds;
}

}  // namespace tdreduce
