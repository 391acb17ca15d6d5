#pragma once

#include <cstdint>
#include <optional>

// What differs between a real GPU (hardware.cu) and the host harness (harness.cc).
namespace tdreduce::testing {

bool IsRealGpu();

// Both of those files call this for every kernel that is launched. Thread-safe.
void NoteLaunch(const void* kernel);

// The limits that speeds are held against. They are empty on the harness, and throw if CUDA fails.
std::optional<double> CubSumSeconds(const float* values, int64_t count);  // Once on the device.
std::optional<double> PinnedCopySeconds(int64_t bytes);

}  // namespace tdreduce::testing
