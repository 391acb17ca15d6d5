// Each thread has a current GPU, or none before it chooses one. All GPUs share the one machine.
#include <string_view>

#include "tests/cuda_host/harness/machine.h"

namespace cuda_host {
namespace {

// A GPU's context is the address of its entry here.
char contexts[kGpus];
thread_local void* current_context = nullptr;

int GetCurrent(void** context) {
  *context = current_context;
  return 0;
}

int SetCurrent(void* context) {
  current_context = context;
  return 0;
}

}  // namespace

int CurrentGpu() {
  return current_context == nullptr
             ? -1
             : static_cast<int>(static_cast<char*>(current_context) - contexts);
}

}  // namespace cuda_host

cudaError_t cudaSetDevice(int device) {
  return cuda_host::Call([&](cuda_host::Machine& machine) {
    if (!machine.options.has_driver) return cudaErrorInsufficientDriver;
    if (device < 0 || device >= cuda_host::kGpus) return cudaErrorInvalidDevice;
    cuda_host::current_context = &cuda_host::contexts[device];
    return cudaSuccess;
  });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned /*version*/,
                                             unsigned /*flags*/, void* /*status*/) {
  *address = nullptr;
  if (name == std::string_view("cuCtxGetCurrent"))
    *address = reinterpret_cast<void*>(cuda_host::GetCurrent);
  if (name == std::string_view("cuCtxSetCurrent"))
    *address = reinterpret_cast<void*>(cuda_host::SetCurrent);
  return cudaSuccess;
}
