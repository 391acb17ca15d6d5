#pragma once

#include "absl/status/status.h"
#include "engine/cuda/context.h"

namespace tdreduce::gpu {

// Makes the context's GPU the calling thread's, and afterwards gives the thread back the one that
// it had. The setting is shared with every other user of CUDA in the process, such as torch.
class DeviceScope {
 public:
  explicit DeviceScope(Context& context);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  const absl::Status& status() const { return status_; }

 private:
  void* previous_ = nullptr;  // The driver's CUcontext.
  bool restores_ = false;
  absl::Status status_;
};

}  // namespace tdreduce::gpu
