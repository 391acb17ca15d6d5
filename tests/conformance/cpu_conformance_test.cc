#include <hwy/targets.h>

#include "engine/cpu/cpu_backend.h"
#include "tests/conformance/suite.h"

namespace tdreduce::testing {
namespace {

std::vector<Subject> EveryInstructionSet() {
  std::vector<Subject> subjects;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    subjects.push_back({hwy::TargetName(target), [target] {
                          hwy::SetSupportedTargetsForTest(target);
                          std::unique_ptr<Backend> backend = MakeCpuBackend(2);
                          EXPECT_EQ(backend->Describe().name, hwy::TargetName(target));
                          return backend;
                        }});
  }
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, ::testing::ValuesIn(EveryInstructionSet()), NameOf);

}  // namespace
}  // namespace tdreduce::testing
