// What cupy.py calls through ctypes: memory and a stream of its own, and the harness's controls.
#include <cstring>
#include <string>

#include "tests/cuda_host/harness/harness.h"

namespace {

cudaStream_t Stream() {
  static CUstream_st* const stream = [] {
    cudaStream_t made = nullptr;
    cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking);
    return made;
  }();
  return stream;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): names for C.
extern "C" {

// Nothing is freed, since that would run every stream and so hide a missing wait.
std::byte* producer_allocate(size_t bytes) {
  std::byte* data = nullptr;
  cudaMalloc(&data, bytes);
  return data;
}

// The write lands only when something waits for the producer's stream.
void producer_write_later(std::byte* to, const std::byte* from, size_t bytes) {
  std::byte* staging = nullptr;
  if (cudaMallocHost(&staging, bytes) != cudaSuccess) return;
  std::memcpy(staging, from, bytes);
  cudaMemcpyAsync(to, staging, bytes, cudaMemcpyHostToDevice, Stream());
}

void producer_synchronize() { cudaStreamSynchronize(Stream()); }

// DLPack's handshake: the consumer's stream waits for the producer's work so far.
void producer_hand_over(cudaStream_t consumer) {
  cudaEvent_t event = nullptr;
  if (cudaEventCreateWithFlags(&event, cudaEventDisableTiming) != cudaSuccess) return;
  cudaEventRecord(event, Stream());
  cudaStreamWaitEvent(consumer, event, 0);
  cudaEventDestroy(event);
}

void producer_reset(bool has_driver, bool miscomputes, int64_t memory_bytes) {
  cuda_host::Reset(
      {.memory_bytes = memory_bytes, .has_driver = has_driver, .miscomputes = miscomputes});
}

int64_t producer_launches() { return cuda_host::ReadCounters().launches; }
int64_t producer_downloaded_bytes() { return cuda_host::ReadCounters().downloaded_bytes; }

const char* producer_violation() {
  static std::string text;
  return (text = cuda_host::Violation()).c_str();
}
}
// NOLINTEND(readability-identifier-naming)
