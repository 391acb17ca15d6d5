#pragma once

#include <cstdint>

// These enums mirror those in proto/tdreduce/v1/service.proto, and have the wire's numbers.
namespace tdreduce {

// Where work is done. With kAuto the server chooses.
enum class Device : uint8_t { kAuto = 0, kCpu, kCuda };

// As flags, logs and metrics spell it. A newer server may name a device that is "unknown" here.
constexpr const char* DeviceName(Device device) {
  switch (device) {
    case Device::kAuto:
      return "auto";
    case Device::kCpu:
      return "cpu";
    case Device::kCuda:
      return "cuda";
  }
  return "unknown";
}

// Why work meant for the GPU ran on the CPU.
enum class FallbackReason : uint8_t { kNone = 0, kOutOfMemory, kDeviceFault, kDeviceUnhealthy };

}  // namespace tdreduce
