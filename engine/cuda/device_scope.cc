#include "engine/cuda/device_scope.h"

#include <cuda_runtime.h>

namespace tdreduce::gpu {
namespace {

// A function of the driver's API, found at run time so that nothing links against the driver. Null
// without one.
template <class Function>
Function* DriverFunction(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t code =
      cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr);
#else
  const cudaError_t code = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
  return code == cudaSuccess ? reinterpret_cast<Function*>(address) : nullptr;
}

// The driver's calls that save and restore a thread's context. Restoring with cudaSetDevice would
// open GPU 0 for a thread that had none, and so take hundreds of megabytes on a GPU that the
// process may not use.
struct CurrentContext {
  int (*get)(void**) = DriverFunction<int(void**)>("cuCtxGetCurrent");
  int (*set)(void*) = DriverFunction<int(void*)>("cuCtxSetCurrent");
};

const CurrentContext& TheCurrentContext() {
  static const CurrentContext current;
  return current;
}

}  // namespace

DeviceScope::DeviceScope(Context& context) {
  const CurrentContext& current = TheCurrentContext();
  restores_ = current.get != nullptr && current.set != nullptr && current.get(&previous_) == 0;
  status_ = context.Check(cudaSetDevice(context.ordinal()), "open a GPU");
}

DeviceScope::~DeviceScope() {
  if (restores_) TheCurrentContext().set(previous_);
}

}  // namespace tdreduce::gpu
