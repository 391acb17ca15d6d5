// The conformance suite runs with and without the CPU's shortcuts. This is what it cannot see.
#include <cmath>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/cpu/shortcuts/switch.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/arrays.h"

namespace tdreduce::testing {
namespace {

std::vector<Array> ReduceWith(bool shortcuts, const Array& array, int64_t dim,
                              const std::vector<Op>& ops) {
  cpu::EnableShortcutsForTest(shortcuts);
  const absl::Cleanup restore = [] { cpu::EnableShortcutsForTest(true); };
  std::vector<Reduction> reductions;
  reductions.reserve(ops.size());
  for (const Op op : ops) reductions.push_back({.op = op, .axes = Dims{{dim}}});
  return Reduce(*MakeCpuBackend(1), array.tensor(), reductions).value();
}

// Whether a shortcut runs depends on the other ops of a request, so none may change a bit.
TEST(CpuShortcuts, ThoseOfReduceStepsGiveTheBitsOfTheGeneralPath) {
  const std::vector<Op> cheap = {Op::kSum, Op::kMean, Op::kAmin, Op::kAmax};
  const std::vector<Op> summary = {Op::kMean, Op::kVar, Op::kAmin, Op::kAmax};
  for (const Shape& shape : {Shape{3, 1001}, Shape{1001, 4}, Shape{130, 257}}) {
    // Terms this far apart make the order of a sum show, even in float32.
    const Array floats = Sprinkled(RandomArray(DType::kFloat32, shape, 1), {0x1p60, -0x1p60}, 3, 2);
    for (const Array& array : {floats, RandomArray(DType::kUInt8, shape, 3)}) {
      for (const int64_t dim : {0, 1}) {
        for (const std::vector<Op>& ops : {cheap, summary}) {
          const std::vector<Array> with = ReduceWith(true, array, dim, ops);
          const std::vector<Array> without = ReduceWith(false, array, dim, ops);
          for (size_t i = 0; i < ops.size(); ++i) {
            EXPECT_TRUE(with[i].bytes() == without[i].bytes())
                << OpName(ops[i]) << " over dim " << dim << " of " << array.Describe();
          }
        }
      }
    }
  }
}

// Only the general path carries the rounding error of a short float32 running sum.
TEST(CpuShortcuts, TheSwitchChoosesThePath) {
  const Array terms(DType::kFloat32, {3}, {0x1p100, 1, -0x1p100});
  EXPECT_EQ(ReduceWith(false, terms, 0, {Op::kCumsum})[0][2], 1);
  EXPECT_EQ(ReduceWith(true, terms, 0, {Op::kCumsum})[0][2], 0);
}

}  // namespace
}  // namespace tdreduce::testing
