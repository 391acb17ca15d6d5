// The conformance suite on a real GPU. Without one, it fails.
#include "engine/cuda/cuda_backend.h"
#include "tests/conformance/suite.h"

namespace tdreduce::testing {
namespace {

Subject OnGpu(const char* name, const gpu::Granularity& granularity) {
  return {name, [=] { return MakeCudaBackend(granularity).value(); }};
}

INSTANTIATE_TEST_SUITE_P(Gpu, Conformance,
                         ::testing::Values(OnGpu("Whole", {}),
                                           OnGpu("InPieces", {.round_bytes = 64 << 10,
                                                              .round_pieces = 3,
                                                              .band_cells = 500,
                                                              .piece_blocks = 4})),
                         NameOf);

}  // namespace
}  // namespace tdreduce::testing
