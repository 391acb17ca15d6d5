#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend.h"
#include "engine/cuda/granularity.h"

namespace tdreduce {

// A backend on one of the visible GPUs. Fails with the cause if there is no GPU, no usable driver,
// or no CUDA in this build.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const gpu::Granularity& granularity = {},
                                                         int ordinal = 0);

}  // namespace tdreduce
