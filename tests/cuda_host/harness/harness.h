#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <string>

// Controls the imitation GPU behind include/cuda_runtime.h. It runs kernels on the host, for tests
// only, and is as unhelpful as CUDA allows: fresh memory holds poison, and nothing enqueued happens
// until a stream is synchronised. All functions are thread-safe.
namespace cuda_host {

enum class Order : uint8_t {
  // Blocks and threads run from first to last, and a stream runs only when it must.
  kForward,
  // They run from last to first, and synchronising a stream runs all the others before it.
  kReverse,
};

struct Options {
  Order order = Order::kForward;
  int64_t memory_bytes = int64_t{1} << 30;
  bool has_driver = true;
  bool miscomputes = false;         // Kernels do nothing, and report success.
  std::function<void()> on_launch;  // Called as each kernel is enqueued; it must not call CUDA.
  std::function<void()> on_free;    // Called before each cudaFree, outside the harness's lock.
};

// Since the last Reset, except `live_resources`.
struct Counters {
  int64_t calls = 0;  // To runtime functions that can fail.
  int64_t allocations = 0;
  int64_t launches = 0;
  int64_t uploads = 0;
  int64_t downloads = 0;
  int64_t uploaded_bytes = 0;
  int64_t downloaded_bytes = 0;
  int64_t direct_bytes = 0;  // Copied from or to memory pinned by cudaHostRegister.
  int64_t peak_device_bytes = 0;
  int64_t peak_staging_bytes = 0;  // From cudaMallocHost.
  int64_t peak_busy_streams = 0;
  int64_t pinnings = 0;            // By cudaHostRegister.
  int64_t spinning_waits = 0;      // Those in which CUDA would keep the thread busy.
  int64_t pending_operations = 0;  // Now.
  int64_t live_resources = 0;      // Now: allocations, registrations, streams and events.
};

// As if the process had just begun, but for resources that are still alive.
void Reset(const Options& options = {});

// From now on the observer gets the address of each kernel that is enqueued. It must not call CUDA.
void ObserveLaunches(void (*observer)(const void* kernel));

// Makes one call fail: the next if `calls_ahead` is 0. If `sticky`, so does every call after it.
void InjectError(int64_t calls_ahead, cudaError_t code, bool sticky);

Counters ReadCounters();

inline constexpr int kGpus = 2;
// The calling thread's GPU, or -1 if it has chosen none.
int CurrentGpu();

// The first breach of CUDA's rules since the last Reset, or "". It is a sticky error too.
std::string Violation();

}  // namespace cuda_host
