// Transfers, memory and repeatability of expressions, and the map kernel's rarer paths.
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/support/graphs.h"
#include "tests/conformance/support/indices.h"
#include "tests/cuda_host/harness/harness.h"
#include "tests/cuda_host/workload.h"

namespace tdreduce::testing {
namespace {

using cuda_host::ReadCounters;
using ExpressionTest = CudaHostTest;

// Repeats y = x + amin(y) / 2, from y = x. Each repetition takes at least one stage.
Graph Chain(const Tensor& tensor, int count) {
  GraphWriter w;
  const auto x = w.Input(tensor);
  auto y = x;
  for (int i = 0; i < count; ++i) {
    y = w.Call(Function::kAdd, {x, w.Call(Function::kMul, {w.Reduce(Op::kAmin, y), 0.5})});
  }
  w.graph.outputs = {y};
  return w.graph;
}

// The sum over `dims` of the product of a column and a row.
Program OuterProductSum(const Tensor& column, const Tensor& row, const Dims& dims) {
  GraphWriter w;
  const auto product = w.Call(Function::kMul, {w.Input(column), w.Input(row)});
  w.graph.outputs = {w.Reduce(Op::kSum, product, {dims.values.begin(), dims.values.end()})};
  return ProgramFor(w.graph);
}

// A program that writes `elements` int64 elements of the formula.
Program MapOf(Formula formula, int64_t elements) {
  Program program;
  program.formulas = {std::move(formula)};
  program.outputs = {{.dtype = DType::kInt64, .elements = elements}};
  program.map_steps = {{}};
  program.output_block_bytes = program.outputs[0].bytes();
  return program;
}

TEST_F(ExpressionTest, AThousandLeavesTakeOneUploadOneLaunchAndOneDownload) {
  TensorDict dict = {.batch_size = {8}};
  for (int i = 0; i < 1000; ++i) {
    dict.entries.push_back({std::to_string(i), RandomTensor(DType::kFloat32, {8, 1 + i % 4})});
  }
  GraphWriter w;
  w.graph.outputs = {w.Call(Function::kTanh, {w.Call(Function::kMul, {w.Input(dict), 3.0})})};
  EXPECT_TRUE(RunsLikeCpu(*MakeBackend(), ProgramFor(w.graph)));
  EXPECT_EQ(ReadCounters().uploads, 1);
  EXPECT_EQ(ReadCounters().launches, 1);
  EXPECT_EQ(ReadCounters().downloads, 1);
}

TEST_F(ExpressionTest, ATensorGoesUpOnceAndOnlyResultsComeBack) {
  const Tensor x = RandomTensor(DType::kFloat64, {20'000});
  const Program program = ProgramFor(Chain(x, 5));
  ASSERT_GE(program.earlier.size(), 5);
  EXPECT_TRUE(RunsLikeCpu(*MakeBackend(), program));
  EXPECT_LT(ReadCounters().uploaded_bytes, x.bytes() * 11 / 10);
  EXPECT_EQ(ReadCounters().downloads, 1);
}

TEST_F(ExpressionTest, MemoryDoesNotGrowWithTheNumberOfStages) {
  const Tensor x = RandomTensor(DType::kFloat64, {300});
  const auto backend = MakeBackend();
  const Program few = ProgramFor(Chain(x, 4));
  const Program many = ProgramFor(Chain(x, 1000));
  EXPECT_TRUE(RunsLikeCpu(*backend, many));
  EXPECT_LE(ReadCounters().peak_device_bytes,
            backend->Prepare(few).value()->workspace().device_bytes);
}

TEST_F(ExpressionTest, TheReportedWorkspaceIsWhatIsAllocatedAndOnlyOnce) {
  const Program program = ExpressionOfEveryStep(300);
  for (const gpu::Granularity& granularity : {gpu::Granularity(), kFineGranularity}) {
    cuda_host::Reset();
    const auto backend = MakeBackend(granularity);
    ASSERT_TRUE(RunsLikeCpu(*backend, program));
    const cuda_host::Counters first = ReadCounters();
    EXPECT_EQ(first.peak_device_bytes, backend->Prepare(program).value()->workspace().device_bytes);
    ASSERT_TRUE(RunProgram(*backend, program).ok());
    EXPECT_EQ(ReadCounters().allocations, first.allocations);
  }
}

TEST_F(ExpressionTest, AFormulaLargerThanTheDeviceIsReducedInPieces) {
  constexpr int64_t kMemory = 256 << 10;
  const Tensor column = RandomTensor(DType::kFloat32, {301, 1});
  const Tensor row = RandomTensor(DType::kFloat32, {403});
  ASSERT_GT(column.elements() * row.elements() * 8, 3 * kMemory);
  for (const Dims& dims : {Dims{{0}}, Dims{{1}}, Dims{{0, 1}}}) {
    cuda_host::Reset({.memory_bytes = kMemory});
    EXPECT_TRUE(RunsLikeCpu(*MakeBackend(kSmallRounds), OuterProductSum(column, row, dims)));
  }
}

TEST_F(ExpressionTest, PreparingAnAbsurdFormulaTouchesNoDeviceAndNeedsLittleOfIt) {
  const auto backend = MakeBackend();
  const int64_t calls = ReadCounters().calls;
  for (const Dims& dims : {Dims{{0}}, Dims{{1}}, Dims{{0, 1}}}) {
    const Program program =
        OuterProductSum({DType::kFloat32, {1 << 22, 1}}, {DType::kFloat32, {1 << 22}}, dims);
    EXPECT_LT(backend->Prepare(program).value()->workspace().device_bytes, 320 << 20);
  }
  EXPECT_EQ(ReadCounters().calls, calls);
}

TEST_F(ExpressionTest, ATensorWithoutAnAddressCountsOnceInTheWorkspace) {
  const Tensor x = {DType::kFloat32, {1 << 30}};
  const int64_t bytes =
      MakeBackend()->Prepare(ProgramFor(Chain(x, 8))).value()->workspace().device_bytes;
  EXPECT_GT(bytes, 2 * x.bytes()) << "the input and the result";
  EXPECT_LT(bytes, 3 * x.bytes());
}

// An empty stage in front makes any program an expression, whose tensors the device holds.
TEST_F(ExpressionTest, HeldReductionsHaveTheBitsOfStreamedOnes) {
  const auto backend = MakeBackend(kFineGranularity);
  const Shape shape = {7, 45, 13};
  const Weighting weighting = {RandomTensor(DType::kBool, {45, 13}),
                               RandomTensor(DType::kFloat16, {7, 1, 13})};
  for (const DType dtype : {DType::kUInt8, DType::kUInt64, DType::kBFloat16, DType::kFloat64}) {
    const Tensor tensor = Keep(RandomArray(dtype, shape, 1));
    for (const Dims& dims : {Dims{{0}}, Dims{{1}}, Dims{{0, 2}}, Dims{{0, 1, 2}}}) {
      for (Program program :
           {ProgramFor(tensor, Reductions({Op::kProd, Op::kVar, Op::kArgmax}, {.axes = dims})),
            ProgramFor(tensor, Reductions({Op::kMean}, {.axes = dims}), weighting)}) {
        const std::vector<Bytes> streamed = BitsOf(*backend, program);
        program.earlier.emplace_back();
        EXPECT_EQ(BitsOf(*backend, program), streamed) << DTypeName(dtype);
      }
    }
  }
}

// Each result is subtracted from that of the same step over a float64 copy. A temporary that was
// rounded to the narrow dtype would leave a difference.
TEST_F(ExpressionTest, StepsOverNarrowFloatsKeepTheirTemporariesInFloat64) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    GraphWriter w;
    const auto narrow = w.Input(RandomTensor(dtype, {300, 3}));
    const auto wide = w.Add(nodes::Cast{narrow, DType::kFloat64});
    const auto index = w.Input(RandomIndex({300, 3}, 4));
    const auto base = w.Input(RandomTensor(dtype, {5, 3}));
    std::vector<std::string> errors;
    for (const Op op : {Op::kMean, Op::kVar, Op::kQuantile, Op::kSoftmax, Op::kCumsum}) {
      Reduction reduction = {.op = op, .axes = Dims{{0}}};
      if (op == Op::kQuantile) reduction.quantiles = {0.3};
      errors.push_back(w.Call(Function::kSub, {w.Add(nodes::Reduce{narrow, reduction}),
                                               w.Add(nodes::Reduce{wide, reduction})}));
    }
    const auto scatter = [&](const std::string& input, const std::string& src) {
      const auto third = w.Call(Function::kDiv, {input, 3.0});
      return w.Add(
          nodes::ScatterReduce{.input = third, .op = Op::kMean, .index = index, .src = src});
    };
    const auto wide_base = w.Add(nodes::Cast{base, DType::kFloat64});
    errors.push_back(w.Call(Function::kSub, {scatter(base, narrow), scatter(wide_base, wide)}));
    const std::vector<Array> results = w.Run(*MakeBackend(), errors).value();
    for (const Array& result : results) {
      for (const Exact error : result.values()) EXPECT_NEAR(error, 0, 1e-12) << DTypeName(dtype);
    }
  }
}

TEST_F(ExpressionTest, BitsDoNotDependOnTheSchedule) {
  const Program program = ExpressionOfEveryStep(300);
  const std::vector<Bytes> first = BitsOf(*MakeBackend(kFineGranularity), program);
  cuda_host::Reset({.order = cuda_host::Order::kReverse});
  EXPECT_EQ(BitsOf(*MakeBackend(kFineGranularity), program), first);
}

// All but two registers are filled first, register r with (r + 1) * e, and then added up.
TEST_F(ExpressionTest, AnyNumberOfRegistersFitsInABlock) {
  constexpr int64_t kElements = 2100;
  for (const int registers : {3, 12, 13, 48, 49, 64}) {
    const auto add = [](int to, int a, int b) -> Instruction {
      return {.opcode = Opcode::kIntegerAdd,
              .real = false,
              .to = static_cast<uint8_t>(to),
              .a = static_cast<uint8_t>(a),
              .b = static_cast<uint8_t>(b)};
    };
    const int filled = registers - 2;
    Formula formula = {.code = {{.opcode = Opcode::kPosition, .real = false, .walk = 0}},
                       .walks = {Runs{{kElements, 1}}},
                       .registers = registers};
    for (int r = 1; r < filled; ++r) formula.code.push_back(add(r, r - 1, 0));
    for (int r = 0; r < filled; ++r) {
      formula.code.push_back(add(filled + r % 2, r == 0 ? 0 : filled + (r + 1) % 2, r));
    }
    const int64_t multiple = 1 + filled * (filled + 1) / 2;
    const auto sum = [&](int64_t e) -> Exact { return e * multiple; };
    const std::vector<Exact> expected = Array(DType::kInt64, {kElements}, sum).values();
    EXPECT_EQ(RunProgram(*MakeBackend(), MapOf(formula, kElements)).value()[0].values(), expected);
    if (registers < 64) continue;
    formula.registers = kMaxInstructions;
    EXPECT_EQ(RunProgram(*MakeBackend(), MapOf(formula, kElements)).value()[0].values(), expected);
  }
}

// The walk's middle run is longer than 2^32, which a 32-bit division would get wrong. Only the
// start of the formula is written: all of it would take hours.
TEST_F(ExpressionTest, WalksPastFourBillionDivideInFull) {
  constexpr int64_t kElements = 600;
  const Runs walk = {{4, 1}, {(int64_t{1} << 32) + 5, int64_t{1} << 18}, {3, 7}};
  const Formula formula = {.code = {{.opcode = Opcode::kPosition, .real = false, .walk = 0}},
                           .walks = {walk}};
  const Array expected(DType::kInt64, {kElements},
                       [&](int64_t e) -> Exact { return OffsetOf(walk, e); });
  EXPECT_EQ(RunProgram(*MakeBackend(), MapOf(formula, kElements)).value()[0].values(),
            expected.values());
}

TEST_F(ExpressionTest, CancellationAtAnyLaunchStopsSoonAndLeavesNothingInFlight) {
  const Program program = ExpressionOfEveryStep(20);
  const auto backend = MakeBackend(kFineGranularity);
  ASSERT_TRUE(RunsLikeCpu(*backend, program));
  const int64_t all = ReadCounters().launches;
  for (int64_t launch = 1; launch <= all; ++launch) {
    Cancellation cancellation;
    int64_t launches = 0;
    cuda_host::Reset({.on_launch = [&] {
      if (++launches == launch) cancellation.Cancel();
    }});
    EXPECT_TRUE(absl::IsCancelled(RunUnless(cancellation, *backend, program))) << launch;
    EXPECT_LT(launches, launch + 5) << "a batch has five at most";
    EXPECT_EQ(ReadCounters().pending_operations, 0);
    EXPECT_EQ(ReadCounters().allocations, 0) << "the slots went back to the pool";
    EXPECT_EQ(cuda_host::Violation(), "");
  }
  cuda_host::Reset();
  EXPECT_TRUE(RunsLikeCpu(*backend, program));
}

}  // namespace
}  // namespace tdreduce::testing
