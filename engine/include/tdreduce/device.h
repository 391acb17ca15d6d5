#pragma once

#include <cstdint>

// These enums mirror those in proto/tdreduce/v1/service.proto, and have the wire's numbers.
namespace tdreduce {

// Where work is done. With kAuto the server chooses.
enum class Device : uint8_t { kAuto = 0, kCpu, kCuda };

// Why work meant for the GPU ran on the CPU.
enum class FallbackReason : uint8_t { kNone = 0, kOutOfMemory, kDeviceFault, kDeviceUnhealthy };

}  // namespace tdreduce
