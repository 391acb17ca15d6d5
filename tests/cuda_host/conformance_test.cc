// The conformance suite on the CUDA kernels, as the host harness runs them.
#include "engine/cuda/cuda_backend.h"
#include "tests/conformance/suite.h"
#include "tests/cuda_host/granularities.h"
#include "tests/cuda_host/harness/harness.h"

namespace tdreduce::testing {
namespace {

using cuda_host::Order;

Subject OnHarness(const char* name, Order order, const gpu::Granularity& granularity = {}) {
  return {name, [=] {
            cuda_host::Reset({.order = order});
            return MakeCudaBackend(granularity).value();
          }};
}

INSTANTIATE_TEST_SUITE_P(CudaHost, Conformance,
                         ::testing::Values(OnHarness("Forward", Order::kForward),
                                           OnHarness("ReverseInPieces", Order::kReverse,
                                                     kInPieces)),
                         NameOf);

}  // namespace
}  // namespace tdreduce::testing
