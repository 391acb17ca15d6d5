// Stands in for the CUDA engine in a build without nvcc.
#include "engine/cuda/cuda_backend.h"

namespace tdreduce {

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const gpu::Granularity&, int) {
  return absl::FailedPreconditionError("this build is CPU-only: it was made without CUDA");
}

}  // namespace tdreduce
