#include "engine/cuda/context.h"

#include <iterator>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/cuda/device_scope.h"

namespace tdreduce::gpu {
namespace {

// The errors that CUDA documents as lasting until the process ends. They are listed by number,
// because older toolkits lack some names.
bool IsSticky(cudaError_t code) {
  switch (static_cast<int>(code)) {
    case 214:  // cudaErrorECCUncorrectable
    case 226:  // cudaErrorContained
    case 700:  // cudaErrorIllegalAddress
    case 702:  // cudaErrorLaunchTimeout
    case 710:  // cudaErrorAssert
    case 714:  // cudaErrorHardwareStackError
    case 715:  // cudaErrorIllegalInstruction
    case 716:  // cudaErrorMisalignedAddress
    case 717:  // cudaErrorInvalidAddressSpace
    case 718:  // cudaErrorInvalidPc
    case 719:  // cudaErrorLaunchFailure
    case 721:  // cudaErrorTensorMemoryLeak
    case 810:  // cudaErrorMpsClientTerminated
    case 911:  // cudaErrorExternalDevice
      return true;
    default:
      return false;
  }
}

// Other errors can last too, such as 999 (unknown) and 220 (NVLink). This finds out by trying: a
// context that is lost cannot serve even an idle stream.
bool IsContextLost() {
  cudaStream_t stream = nullptr;
  cudaError_t code = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (code == cudaSuccess) {
    code = cudaStreamSynchronize(stream);
    static_cast<void>(cudaStreamDestroy(stream));
  }
  static_cast<void>(cudaGetLastError());
  return code != cudaSuccess && code != cudaErrorMemoryAllocation;
}

}  // namespace

absl::Status Context::Check(cudaError_t code, const char* action) {
  if (code == cudaSuccess) return absl::OkStatus();
  static_cast<void>(cudaGetLastError());  // Clears this thread's copy of the same code.
  const std::string message =
      absl::StrCat("CUDA failed to ", action, ": ", cudaGetErrorString(code), " (error ",
                   static_cast<int>(code), ")");
  if (code == cudaErrorMemoryAllocation) return absl::ResourceExhaustedError(message);
  if (IsSticky(code) || (health().ok() && IsContextLost())) {
    const std::lock_guard lock(mutex_);
    health_.Update(absl::InternalError(message));
  }
  return absl::InternalError(message);
}

absl::Status Context::health() const {
  const std::lock_guard lock(mutex_);
  return health_;
}

bool Context::Pin(std::byte* data, int64_t bytes) {
  const DeviceScope scope(*this);
  if (!scope.status().ok() ||
      !Check(cudaHostRegister(data, bytes, cudaHostRegisterDefault), "pin memory").ok()) {
    return false;
  }
  const auto begin = reinterpret_cast<uintptr_t>(data);
  const std::lock_guard lock(mutex_);
  pinned_[begin] = begin + bytes;
  return true;
}

void Context::Unpin(std::byte* data) {
  const DeviceScope scope(*this);
  Check(cudaHostUnregister(data), "unpin memory").IgnoreError();
  const std::lock_guard lock(mutex_);
  pinned_.erase(reinterpret_cast<uintptr_t>(data));
}

bool Context::IsPinned(const std::byte* data, int64_t bytes) const {
  const auto begin = reinterpret_cast<uintptr_t>(data);
  const std::lock_guard lock(mutex_);
  const auto after = pinned_.upper_bound(begin);
  return after != pinned_.begin() && begin + bytes <= std::prev(after)->second;
}

}  // namespace tdreduce::gpu
