#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "tests/cuda_host/harness/harness.h"

// The state that the parts of the harness share. One lock guards all of it, and kernels run under
// that lock.
namespace cuda_host {

// What fresh memory holds: a huge finite number in every floating type. NaN would not do, since
// skip_nan ignores it.
inline constexpr std::byte kPoison{0x7B};
inline constexpr size_t kMaxSharedBytes = size_t{48} << 10;

enum class Space : uint8_t { kDevice, kPinned, kRegistered };

struct Region {
  size_t bytes = 0;
  Space space = Space::kDevice;
};

inline uintptr_t AddressOf(const void* data) { return reinterpret_cast<uintptr_t>(data); }

struct Range {
  uintptr_t begin = 0;
  size_t bytes = 0;

  [[gnu::always_inline]] bool Holds(uintptr_t address, size_t size) const {
    return address - begin < bytes && address - begin + size <= bytes;
  }
};

struct Machine {
  struct Injection {
    int64_t call = -1;
    cudaError_t code = cudaSuccess;
    bool sticky = false;
  };

  // Records a breach of the rules, and returns the sticky error.
  cudaError_t Violate(cudaError_t code, const char* what);
  // Counts a call, and returns the injected or sticky error that it must give, or cudaSuccess.
  cudaError_t BeginCall();
  // The space of the region that holds the whole range, if there is one.
  std::optional<Space> SpaceOf(const void* data, size_t bytes) const;
  // The entry of `arrays` that holds the whole range, if there is one.
  std::optional<Range> ArrayOf(uintptr_t address, size_t bytes) const;

  std::mutex mutex;
  Options options;
  Counters counters;
  Injection injection;
  cudaError_t sticky = cudaSuccess;
  std::string violation;
  std::map<const std::byte*, Region> regions;
  // The device memory that kernels may use, as a map from the start of each range to its end.
  // Ranges that touch are joined.
  std::map<uintptr_t, uintptr_t> arrays;
  void (*launch_observer)(const void* kernel) = nullptr;
  int64_t device_bytes = 0;
  int64_t staging_bytes = 0;
};

Machine& TheMachine();

// Runs `body` as a runtime function, unless the call is bound to fail.
template <class Body>
cudaError_t Call(Body&& body) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  const cudaError_t fate = machine.BeginCall();
  return fate != cudaSuccess ? fate : body(machine);
}

// The same for functions that wait or release. They do so even when they report an error, which
// stems from earlier work; this also lets tests tell a leak from a lost context.
template <class Body>
cudaError_t CallRegardless(Body&& body) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  const cudaError_t fate = machine.BeginCall();
  body(machine);
  return fate != cudaSuccess ? fate : machine.sticky;
}

bool IsPoison(const std::byte* data, size_t bytes);
// Notes a violation if a kernel wrote just outside a device allocation.
void CheckGuards(Machine& machine);
// These two say what a watched thread may use besides the machine's arrays.
void WatchGrid(Range shared_memory);
void WatchThread(Range stack);
void RunAllStreams(Machine& machine);
void RunGrid(Machine& machine, const cudaLaunchConfig_t& config,
             const std::function<void()>& thread);

}  // namespace cuda_host
