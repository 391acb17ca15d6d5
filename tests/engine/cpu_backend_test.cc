#include "engine/cpu/cpu_backend.h"

#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "engine/cpu/runtime/available_cpus.h"
#include "engine/cpu/runtime/spare_thread.h"
#include "engine/cpu/simd/convert.h"
#include "engine/plan/plan.h"
#include "engine/tensor/element.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/arrays.h"
#include "tests/conformance/support/formulas.h"
#include "tests/conformance/support/indices.h"

namespace tdreduce::testing {
namespace {

std::vector<std::vector<std::byte>> Bits(Backend& backend, const Array& array) {
  std::vector<Reduction> reductions;
  for (const Axes& axes :
       {Axes(Scope::kAll), Axes(Dims{{0}}), Axes(Dims{{2}}), Axes(Dims{{0, 2}})}) {
    for (const Op op : {Op::kSum, Op::kVar, Op::kProd, Op::kArgmax, Op::kLogSumExp}) {
      // In float64 a different order of merging would show; rounding to float32 could hide it.
      reductions.push_back({.op = op, .axes = axes, .output_dtype = DType::kFloat64});
    }
  }
  return BytesOfEach(Reduce(backend, array.tensor(), reductions).value());
}

TEST(CpuBackend, BitsDoNotDependOnTheNumberOfThreads) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const Array array = RandomArray(dtype, {5003, 3, 41}, 1);
    const auto expected = Bits(*MakeCpuBackend(1), array);
    EXPECT_EQ(Bits(*MakeCpuBackend(2), array), expected);
    EXPECT_EQ(Bits(*MakeCpuBackend(7), array), expected);
    const cpu::SpareThread spare;
    EXPECT_EQ(Bits(*MakeCpuBackend(2), array), expected);
  }
}

TEST(CpuBackend, BitsDoNotDependOnOtherRequests) {
  const Array array = RandomArray(DType::kFloat64, {2003, 3, 41}, 1);
  const auto backend = MakeCpuBackend(2);
  const auto expected = Bits(*backend, array);
  std::vector<std::jthread> callers(4);
  for (auto& caller : callers)
    caller = std::jthread([&] { EXPECT_EQ(Bits(*backend, array), expected); });
}

void ExpectCancelledWorkToWriteNothing(const absl::StatusOr<Plan>& plan) {
  const Program& program = plan.value().program;
  const auto backend = MakeCpuBackend(2);
  const auto executable = backend->Prepare(program).value();
  std::vector<std::byte> workspace(executable->workspace().host_bytes, std::byte{0x7F});
  std::vector<std::byte> output(program.output_block_bytes);
  const auto run = [&](const Cancellation& cancellation) {
    return executable->Run(workspace.data(), output.data(), cancellation).status().code();
  };
  EXPECT_EQ(run(Cancellation(Cancellation::Clock::now())), absl::StatusCode::kDeadlineExceeded);
  Cancellation cancelled;
  cancelled.Cancel();
  EXPECT_EQ(run(cancelled), absl::StatusCode::kCancelled);
  EXPECT_TRUE(output == std::vector<std::byte>(output.size()));
}

TEST(CpuBackend, CancelledWorkWritesNothing) {
  const Array matrix = RandomArray(DType::kFloat32, {1 << 18, 2}, 1);
  for (const Op op : {Op::kSum, Op::kMedian, Op::kSoftmax, Op::kLogSoftmax, Op::kCumsum,
                      Op::kCumprod, Op::kCummin, Op::kCumargmax}) {
    SCOPED_TRACE(OpName(op));
    for (const int64_t dim : {0, 1}) {
      const Reduction reduction{.op = op, .axes = Dims{{dim}}};
      ExpectCancelledWorkToWriteNothing(PlanReduce(matrix.tensor(), {&reduction, 1}));
    }
  }
  const Array index = RandomIndex({20'000}, 10);
  const Reduction mean{.op = Op::kMean};
  for (const int64_t width : {1, 8}) {
    const Array rows = RandomArray(DType::kFloat32, {20'000, width}, 1);
    ExpectCancelledWorkToWriteNothing(
        PlanSegmentReduce(rows.tensor(), {index.tensor(), 10}, {&mean, 1}));
  }
}

// Reduces the sines of the positions, each taken `sines` times over.
Program SumOfSines(const Shape& shape, const Axes& axes, int sines) {
  const Tensor tensor{DType::kFloat64, shape};
  const Reduction sum{.axes = axes};
  Program program = PlanReduce(tensor, {&sum, 1}).value().program;
  FormulaWriter f(program, tensor.elements());
  uint8_t x = f.Apply(Opcode::kToReal, {f.Position(f.dense())}, DType::kInt64);
  for (int i = 0; i < sines; ++i) x = f.Apply(Opcode::kSin, {x});
  program.inputs.front() = f.AsInput();
  return program;
}

TEST(CpuBackend, BitsOfAFormulaDoNotDependOnTheNumberOfThreads) {
  for (const Axes& axes : {Axes(Scope::kAll), Axes(Dims{{0}}), Axes(Dims{{0, 2}})}) {
    const Program program = SumOfSines({5003, 13, 5}, axes, 1);
    EXPECT_EQ(RunProgram(*MakeCpuBackend(7), program).value().front().bytes(),
              RunProgram(*MakeCpuBackend(1), program).value().front().bytes());
  }
}

// One task of these programs would take days, so the deadline must be checked inside a task.
TEST(CpuBackend, AFormulaIsGivenUpInTheMiddleOfATask) {
  const auto backend = MakeCpuBackend(2);
  for (const Axes& axes : {Axes(Scope::kAll), Axes(Dims{{0}}), Axes(Dims{{0, 2}})}) {
    const Program program = SumOfSines({int64_t{1} << 44, 13, 5}, axes, kMaxInstructions - 2);
    const auto executable = backend->Prepare(program).value();
    std::vector<std::byte> workspace(executable->workspace().host_bytes);
    std::vector<std::byte> output(program.output_block_bytes);
    const Cancellation soon(Cancellation::Clock::now() + std::chrono::milliseconds(20));
    EXPECT_EQ(executable->Run(workspace.data(), output.data(), soon).status().code(),
              absl::StatusCode::kDeadlineExceeded);
  }
}

TEST(CpuBackend, PreparesShapesThatNoMachineCouldHold) {
  const Reduction var{.op = Op::kVar, .axes = Dims{{0}}};
  const Plan plan =
      PlanReduce(Tensor{DType::kFloat32, {int64_t{1} << 40, 1000}}, {&var, 1}).value();
  const int64_t bytes = MakeCpuBackend(2)->Prepare(plan.program).value()->workspace().host_bytes;
  EXPECT_GT(bytes, 0);
  EXPECT_LT(bytes, 16 << 20);
}

class Cgroups : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const char* name, const char* text) {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  std::filesystem::path root_ = ::testing::TempDir() + "cgroups" + std::to_string(getpid());
};

TEST_F(Cgroups, VersionTwoTakesTheTightestAncestor) {
  Write("proc/self/cgroup", "0::/pods/one\n");
  Write("sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
  EXPECT_EQ(CgroupCpuQuota(root_), std::nullopt);
  Write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  Write("sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
  EXPECT_EQ(CgroupCpuQuota(root_), 3);
}

TEST_F(Cgroups, VersionOneInsideAContainer) {
  Write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/id\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CgroupCpuQuota(root_), std::nullopt);
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(CgroupCpuQuota(root_), 1);
}

// The SIMD rounding of doubles must equal Narrow: at every value of the dtype, at every tie, and on
// both sides of it.
template <class Half>
void ExpectVectorsToRoundAsSingleElementsDo(DType dtype) {
  std::vector<double> values = {1e300, -1e300, 1e-310, 65520, 0x1.ffp127, 0x1.fefp127};
  const auto value_of = [](int bits) { return double{Widen(Half{static_cast<uint16_t>(bits)})}; };
  for (int bits = 0; bits <= UINT16_MAX; ++bits) {
    const double tie = (value_of(bits) + value_of(bits + 1)) / 2;
    values.insert(values.end(),
                  {value_of(bits), tie, std::nextafter(tie, 0), std::nextafter(tie, 2 * tie)});
  }
  std::vector<Half> halves(values.size());
  cpu::NarrowerFor(cpu::TileType::kDouble, dtype)(values.data(), std::ssize(values), halves.data());
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(halves[i].bits, Narrow<Half>(values[i]).bits) << values[i];
  }
}

TEST(CpuBackend, RoundsVectorsToHalvesAsSingleElements) {
  ExpectVectorsToRoundAsSingleElementsDo<Float16>(DType::kFloat16);
  ExpectVectorsToRoundAsSingleElementsDo<BFloat16>(DType::kBFloat16);
}

}  // namespace
}  // namespace tdreduce::testing
