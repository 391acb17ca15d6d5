#include "tests/cuda_host/harness/harness.h"

#include "tests/gpu/device.h"

namespace tdreduce::testing {
namespace {

[[maybe_unused]] const bool kObservesLaunches = (cuda_host::ObserveLaunches(NoteLaunch), true);

}  // namespace

bool IsRealGpu() { return false; }

std::optional<double> CubSumSeconds(const float* /*values*/, int64_t /*count*/) { return {}; }

std::optional<double> PinnedCopySeconds(int64_t /*bytes*/) { return {}; }

}  // namespace tdreduce::testing
