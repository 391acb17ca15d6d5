#include <hwy/targets.h>

#include "engine/cpu/cpu_backend.h"
#include "engine/cpu/shortcuts/switch.h"
#include "tests/conformance/suite.h"

namespace tdreduce::testing {
namespace {

Subject OnTarget(int64_t target, bool shortcuts) {
  return {std::string(hwy::TargetName(target)) + (shortcuts ? "" : "_WithoutShortcuts"), [=] {
            hwy::SetSupportedTargetsForTest(target);
            cpu::EnableShortcutsForTest(shortcuts);
            std::unique_ptr<Backend> backend = MakeCpuBackend(2);
            EXPECT_EQ(backend->Describe().name, hwy::TargetName(target));
            return backend;
          }};
}

// Every instruction set, and the best of them again with the general path alone.
std::vector<Subject> CpuSubjects() {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  std::vector<Subject> subjects = {OnTarget(targets.front(), /*shortcuts=*/false)};
  for (const auto target : targets) subjects.push_back(OnTarget(target, /*shortcuts=*/true));
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, ::testing::ValuesIn(CpuSubjects()), NameOf);

}  // namespace
}  // namespace tdreduce::testing
