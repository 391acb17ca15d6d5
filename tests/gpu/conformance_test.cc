// The conformance suite on the GPU. Without one, it fails.
#include "engine/cuda/cuda_backend.h"
#include "tests/conformance/suite.h"
#include "tests/cuda_host/granularities.h"

namespace tdreduce::testing {
namespace {

Subject OnGpu(const char* name, const gpu::Granularity& granularity) {
  return {name, [=] { return MakeCudaBackend(granularity).value(); }};
}

INSTANTIATE_TEST_SUITE_P(Gpu, Conformance,
                         ::testing::Values(OnGpu("Whole", {}), OnGpu("InPieces", kInPieces)),
                         NameOf);

}  // namespace
}  // namespace tdreduce::testing
