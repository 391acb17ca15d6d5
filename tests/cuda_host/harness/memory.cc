// Device memory is heap memory, filled with poison and set between guard zones.

#include <algorithm>
#include <cstring>
#include <iterator>
#include <new>

#include "tests/cuda_host/harness/asan.h"
#include "tests/cuda_host/harness/machine.h"

namespace cuda_host {
namespace {

constexpr std::align_val_t kAlignment{256};  // cudaMalloc's.
constexpr size_t kGuardBytes = 4096;

void AddRegion(Machine& machine, const void* data, size_t bytes, Space space) {
  machine.regions[static_cast<const std::byte*>(data)] = {bytes, space};
  ++machine.counters.live_resources;
}

void AddArray(Machine& machine, const std::byte* data, size_t bytes) {
  auto& arrays = machine.arrays;
  uintptr_t begin = AddressOf(data);
  uintptr_t end = begin + bytes;
  auto other = arrays.upper_bound(begin);
  if (other != arrays.begin() && std::prev(other)->second >= begin) --other;
  for (; other != arrays.end() && other->first <= end; other = arrays.erase(other)) {
    begin = std::min(begin, other->first);
    end = std::max(end, other->second);
  }
  arrays[begin] = end;
}

void RemoveArrays(Machine& machine, const std::byte* allocation, size_t bytes) {
  machine.arrays.erase(machine.arrays.lower_bound(AddressOf(allocation)),
                       machine.arrays.upper_bound(AddressOf(allocation) + bytes));
}

cudaError_t Allocate(Machine& machine, std::byte** data, size_t bytes, Space space) {
  if (space == Space::kDevice) {
    const int64_t wanted = machine.device_bytes + static_cast<int64_t>(bytes);
    if (wanted > machine.options.memory_bytes) return cudaErrorMemoryAllocation;
    machine.device_bytes = wanted;
    machine.counters.peak_device_bytes = std::max(machine.counters.peak_device_bytes, wanted);
  } else {
    machine.staging_bytes += static_cast<int64_t>(bytes);
    machine.counters.peak_staging_bytes =
        std::max(machine.counters.peak_staging_bytes, machine.staging_bytes);
  }
  auto* block = static_cast<std::byte*>(operator new(bytes + 2 * kGuardBytes, kAlignment));
  std::memset(block, static_cast<int>(kPoison), bytes + 2 * kGuardBytes);
  *data = block + kGuardBytes;
  ASAN_POISON_MEMORY_REGION(block, kGuardBytes);
  ASAN_POISON_MEMORY_REGION(*data + bytes, kGuardBytes);
  AddRegion(machine, *data, bytes, space);
  if (space == Space::kDevice) AddArray(machine, *data, bytes);
  ++machine.counters.allocations;
  return cudaSuccess;
}

// As in CUDA, giving memory back first waits for the whole device.
void Release(Machine& machine, void* data, Space space) {
  RunAllStreams(machine);
  auto* bytes = static_cast<std::byte*>(data);
  const auto found = machine.regions.find(bytes);
  if (found == machine.regions.end() || found->second.space != space) {
    machine.Violate(cudaErrorInvalidValue, "released memory that was not acquired that way");
    return;
  }
  if (space == Space::kDevice) machine.device_bytes -= static_cast<int64_t>(found->second.bytes);
  if (space == Space::kPinned) machine.staging_bytes -= static_cast<int64_t>(found->second.bytes);
  if (space == Space::kDevice) RemoveArrays(machine, bytes, found->second.bytes);
  if (space != Space::kRegistered) operator delete(bytes - kGuardBytes, kAlignment);
  machine.regions.erase(found);
  --machine.counters.live_resources;
}

}  // namespace

void MarkUnused(std::byte* allocation) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  const size_t bytes = machine.regions.at(allocation).bytes;
  std::memset(allocation, static_cast<int>(kPoison), bytes);
  RemoveArrays(machine, allocation, bytes);
}

void MarkArray(const std::byte* data, int64_t bytes) {
  if (data == nullptr || bytes == 0) return;
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  if (machine.SpaceOf(data, bytes) == Space::kDevice) return AddArray(machine, data, bytes);
  machine.Violate(cudaErrorIllegalAddress, "an array lies outside device memory");
}

bool IsPoison(const std::byte* data, size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  if (__asan_address_is_poisoned(data)) return true;  // ASan watches these bytes itself.
#endif
  return bytes == 0 || (data[0] == kPoison && std::memcmp(data, data + 1, bytes - 1) == 0);
}

void CheckGuards(Machine& machine) {
  for (const auto& [data, region] : machine.regions) {
    if (region.space != Space::kDevice) continue;
    if (!IsPoison(data - kGuardBytes, kGuardBytes) || !IsPoison(data + region.bytes, kGuardBytes)) {
      machine.Violate(cudaErrorIllegalAddress, "a kernel wrote outside device memory");
    }
  }
}

}  // namespace cuda_host

using cuda_host::AddRegion;
using cuda_host::Allocate;
using cuda_host::Call;
using cuda_host::CallRegardless;
using cuda_host::Machine;
using cuda_host::Release;
using cuda_host::Space;

cudaError_t cudaMalloc(std::byte** data, size_t bytes) {
  return Call([&](Machine& machine) { return Allocate(machine, data, bytes, Space::kDevice); });
}

cudaError_t cudaMallocHost(std::byte** data, size_t bytes) {
  return Call([&](Machine& machine) { return Allocate(machine, data, bytes, Space::kPinned); });
}

cudaError_t cudaHostRegister(void* data, size_t bytes, unsigned /*flags*/) {
  return Call([&](Machine& machine) {
    if (machine.SpaceOf(data, 1)) {
      return machine.Violate(cudaErrorInvalidValue, "pinned the same memory twice");
    }
    AddRegion(machine, data, bytes, Space::kRegistered);
    ++machine.counters.pinnings;
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* data) {
  if (const auto& on_free = cuda_host::TheMachine().options.on_free) on_free();
  return CallRegardless([&](Machine& machine) { Release(machine, data, Space::kDevice); });
}

cudaError_t cudaFreeHost(void* data) {
  return CallRegardless([&](Machine& machine) { Release(machine, data, Space::kPinned); });
}

cudaError_t cudaHostUnregister(void* data) {
  return CallRegardless([&](Machine& machine) { Release(machine, data, Space::kRegistered); });
}
