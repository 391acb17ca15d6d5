#pragma once

#include <cstdint>
#include <functional>

// The limits that the GPU benchmarks are held against. A CUDA error ends the program.
namespace tdreduce {

// The median of what several calls return, after one to warm up.
double Median(const std::function<double()>& seconds);

// One cub::DeviceReduce::Sum over values already on the device.
double CubSumSeconds(const float* values, int64_t count);

// One copy from pinned memory to the device.
double PinnedCopySeconds(const void* pinned, int64_t bytes);

}  // namespace tdreduce
