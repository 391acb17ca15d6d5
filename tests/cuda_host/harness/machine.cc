#include "tests/cuda_host/harness/machine.h"

#include <iterator>

namespace cuda_host {

Machine& TheMachine() {
  static auto* const machine = new Machine;
  return *machine;
}

cudaError_t Machine::Violate(cudaError_t code, const char* what) {
  if (violation.empty()) violation = what;
  if (sticky == cudaSuccess) sticky = code;
  return sticky;
}

cudaError_t Machine::BeginCall() {
  if (counters.calls++ != injection.call) return sticky;
  if (injection.sticky) sticky = injection.code;
  return injection.code;
}

std::optional<Space> Machine::SpaceOf(const void* data, size_t bytes) const {
  const auto* begin = static_cast<const std::byte*>(data);
  const auto after = regions.upper_bound(begin);
  if (after == regions.begin()) return std::nullopt;
  const auto& [start, region] = *std::prev(after);
  if (begin + bytes > start + region.bytes) return std::nullopt;
  return region.space;
}

std::optional<Range> Machine::ArrayOf(uintptr_t address, size_t bytes) const {
  const auto after = arrays.upper_bound(address);
  if (after == arrays.begin()) return std::nullopt;
  const auto [begin, end] = *std::prev(after);
  if (address + bytes > end) return std::nullopt;
  return Range{begin, end - begin};
}

void ObserveLaunches(void (*observer)(const void* kernel)) {
  const std::lock_guard lock(TheMachine().mutex);
  TheMachine().launch_observer = observer;
}

void Reset(const Options& options) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  machine.options = options;
  machine.counters = {.pending_operations = machine.counters.pending_operations,
                      .live_resources = machine.counters.live_resources};
  machine.injection = {};
  machine.sticky = cudaSuccess;
  machine.violation.clear();
}

void InjectError(int64_t calls_ahead, cudaError_t code, bool sticky) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  machine.injection = {machine.counters.calls + calls_ahead, code, sticky};
}

Counters ReadCounters() {
  const std::lock_guard lock(TheMachine().mutex);
  return TheMachine().counters;
}

std::string Violation() {
  const std::lock_guard lock(TheMachine().mutex);
  return TheMachine().violation;
}

}  // namespace cuda_host

using cuda_host::Call;
using cuda_host::Machine;

cudaError_t cudaDriverGetVersion(int* version) {
  return Call([&](Machine& machine) {
    *version = machine.options.has_driver ? 13000 : 0;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  return Call([&](Machine& machine) {
    *properties = {"host harness (not a GPU)", static_cast<size_t>(machine.options.memory_bytes)};
    return cudaSuccess;
  });
}

cudaError_t cudaGetLastError() {
  const std::lock_guard lock(cuda_host::TheMachine().mutex);
  return cuda_host::TheMachine().sticky;
}

const char* cudaGetErrorString(cudaError_t code) {
  thread_local std::string text;
  text = cuda_host::Violation();
  if (text.empty()) text = code == cudaErrorMemoryAllocation ? "out of memory" : "injected error";
  return text.c_str();
}
