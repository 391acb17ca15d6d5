// Running sums, products and extrema, against plain loops in long double.
#include <cmath>
#include <optional>

#include "engine/stats/families.h"
#include "engine/support/arithmetic.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/reference.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

// The reference for every running op: Add takes the next sample, and Result gives the value so far.
class Running {
 public:
  explicit Running(const Reduction& reduction)
      : op_(reduction.op), discount_(reduction.discount.value_or(1)) {}

  void Add(Exact x, int64_t index) {
    ++count_;
    if (op_ == Op::kCumsum || op_ == Op::kCumprod) return Accumulate(x);
    const bool smallest = op_ == Op::kCummin || op_ == Op::kCumargmin;
    if (best_index_ < 0 || std::isnan(x) || (smallest ? x <= best_ : x >= best_)) {
      best_ = x;
      best_index_ = index;
    }
  }

  Expectation Result(DType dtype) const {
    if (op_ == Op::kCumargmin || op_ == Op::kCumargmax) return {static_cast<Exact>(best_index_)};
    if (op_ == Op::kCummin || op_ == Op::kCummax) {
      return {count_ > 0 || IsFloat(dtype) ? best_ : 0};
    }
    if (dtype == DType::kUInt64) return {static_cast<Exact>(wrapped_)};
    if (!IsFloat(dtype)) return {static_cast<Exact>(static_cast<int64_t>(wrapped_))};
    if (op_ == Op::kCumsum) {
      const Exact allowed = dtype == DType::kFloat64 ? magnitudes_ : magnitudes_ + aged_magnitudes_;
      return {std::isfinite(total_) ? total_ - lost_ : total_, kEpsilon * allowed};
    }
    return product_.Result();
  }

 private:
  void Accumulate(Exact x) {
    const auto bits = std::fabs(x) < 0x1p64L ? static_cast<uint64_t>(static_cast<__int128>(x)) : 0;
    if (op_ == Op::kCumsum) {
      if (discount_ != 1) Discount();
      const Exact sum = total_ + x;  // With Kahan's correction, since the sums are long.
      lost_ += (sum - total_) - x;
      total_ = sum;
      magnitudes_ += std::fabs(x);
      wrapped_ += bits;
      return;
    }
    product_.Multiply(x);
    wrapped_ *= bits;
  }

  void Discount() {
    aged_magnitudes_ += magnitudes_;
    for (Exact* sum : {&total_, &lost_, &magnitudes_, &aged_magnitudes_}) {
      *sum = discount_ == 0 ? 0 : *sum * discount_;
    }
  }

  Op op_;
  Exact discount_;
  int64_t count_ = 0;
  Exact total_ = 0;
  uint64_t wrapped_ = op_ == Op::kCumprod ? 1 : 0;
  Exact lost_ = 0;
  Exact magnitudes_ = 0;
  Exact aged_magnitudes_ = 0;  // Each times the number of its discounts.
  UnboundedProduct product_;
  Exact best_ = kExactNaN;
  int64_t best_index_ = -1;
};

::testing::AssertionResult JudgeScan(const Array& result, const Reduction& reduction,
                                     std::span<const std::vector<Sample>> cells) {
  for (const std::vector<Sample>& cell : cells) {
    if (result.size() != std::ssize(cells) * std::ssize(cell)) {
      return ::testing::AssertionFailure() << result.size() << " results";
    }
    Running running(reduction);
    for (int64_t passed = 0; passed < std::ssize(cell); ++passed) {
      const int64_t index = reduction.reverse ? std::ssize(cell) - 1 - passed : passed;
      const Sample& sample = cell[index];
      if (sample.resets) running = Running(reduction);
      if (sample.counts(reduction)) running.Add(sample.value, index);
      auto match = Matches(result[sample.offset], running.Result(result.dtype()), result.dtype());
      if (!match) return match << " at element " << sample.offset;
    }
  }
  return ::testing::AssertionSuccess();
}

std::vector<Reduction> EveryScan(bool skip_nan = false) {
  std::vector<Reduction> reductions;
  for (const Op op : kAllOps) {
    if (InfoOf(op).kind == OpInfo::kScan) reductions.push_back({.op = op, .skip_nan = skip_nan});
  }
  return reductions;
}

void CheckScans(Backend& backend, Question question) {
  ExpectAnswers(backend, std::move(question), JudgeScan);
}

TEST_P(Conformance, ScansOfEveryDtypeAlongEveryDim) {
  std::vector<Array> leaves = {RandomArray(DType::kFloat32, {2, 0, 3}, 1)};
  for (const DType dtype : kAllDTypes) {
    leaves.push_back(RandomArray(dtype, {2, 3, 35}, leaves.size()));
  }
  for (const int64_t dim : {0, 1, 2}) CheckScans(*backend_, {leaves, {dim}, EveryScan()});
}

TEST_P(Conformance, ScansOfOddLengths) {
  std::vector<Array> leaves = {RandomArray(DType::kFloat32, {1, 5, 1031}, 1),
                               RandomArray(DType::kInt32, {400, 2, 3}, 2)};
  for (const int64_t n : {1, 2, 31, 33, 257, 4099}) {
    leaves.push_back(RandomArray(DType::kFloat32, {2, n, 1}, n));
    leaves.push_back(RandomArray(DType::kFloat64, {1, n, n < 300 ? 19 : 2}, n));
  }
  CheckScans(*backend_, {leaves, {1}, {{Op::kCumsum}, {Op::kCumargmin}}});
}

TEST_P(Conformance, RunningSumsOfShortLinesStayApart) {
  std::vector<Array> leaves = {RandomArray(DType::kFloat16, {2, 3, 4103}, 1),
                               RandomArray(DType::kInt64, {3, 5, 1031}, 2)};
  for (const int64_t length : {1, 2, 3, 9}) {
    for (const int64_t inner : {1, 2, 3, 5, 8, 11}) {
      const Shape shape = {7, length, inner};
      leaves.push_back(
          Sprinkled(RandomArray(DType::kFloat32, shape, 3), {kExactNaN, kExactInf, 1e30}, 9, 4));
      leaves.push_back(RandomArray(DType::kInt32, shape, 5));
    }
  }
  CheckScans(*backend_, {leaves, {1}, {{Op::kCumsum}}});
}

TEST_P(Conformance, AZeroEndsARunningProductThatHasOverflowed) {
  for (const int64_t length : {12, 5000}) {
    const Array factors(DType::kFloat32, {length},
                        [&](int64_t i) { return i < 10 ? 0x1p120 : i + 1 < length; });
    const auto results =
        Reduce(*backend_, factors.tensor(), {{.op = Op::kCumprod, .axes = Dims{{0}}}});
    ASSERT_TRUE(results.ok()) << results.status();
    EXPECT_EQ(results->front()[0], 0x1p120);
    EXPECT_EQ(results->front()[length - 2], kExactInf);
    EXPECT_EQ(results->front()[length - 1], 0);
  }
}

TEST_P(Conformance, RunningProductsComeBackFromBeyondTheRange) {
  for (const Exact factor : {0x1.8p100L, -0x1.8p-100L, 0x1.8p-900L}) {
    const DType dtype = std::fabs(factor) > 0x1p-126L ? DType::kFloat32 : DType::kFloat64;
    std::vector<Array> leaves;
    for (const Shape& shape : {Shape{60, 1}, Shape{60, 19}, Shape{140'000, 1}}) {
      leaves.emplace_back(dtype, shape, [&](int64_t i) {
        return i / shape[1] < shape[0] / 2 ? factor : 1 / factor;
      });
    }
    CheckScans(*backend_, {leaves, {0}, {{Op::kCumprod}}});
  }
}

TEST_P(Conformance, RunningExtremaTakeTheLastTieAndTheLastNaN) {
  const Array array(DType::kFloat32, {7}, {1, 3, 3, 1, kExactNaN, 9, kExactNaN});
  const auto results = Reduce(
      *backend_, array.tensor(),
      {{.op = Op::kCumargmax, .axes = Dims{{0}}}, {.op = Op::kCumargmin, .axes = Dims{{0}}}});
  ASSERT_TRUE(results.ok()) << results.status();
  // As torch.cummax and torch.cummin give them.
  EXPECT_EQ((*results)[0].values(), (std::vector<Exact>{0, 1, 2, 2, 4, 4, 6}));
  EXPECT_EQ((*results)[1].values(), (std::vector<Exact>{0, 0, 0, 3, 4, 4, 6}));
}

TEST_P(Conformance, ScansKeepAllBitsOfWideIntegers) {
  const std::vector leaves = {
      Array(DType::kInt64, {41}, [](int64_t i) { return INT64_MAX - (40 + i * 7) % 41; }),
      Array(DType::kInt64, {41}, [](int64_t i) { return INT64_MIN + (40 + i * 7) % 41; }),
      Array(DType::kUInt64, {41}, [](int64_t i) { return i % 3 ? UINT64_MAX - 41 + i : 50 - i; })};
  CheckScans(*backend_, {leaves, {0}, EveryScan()});
}

TEST_P(Conformance, RunningSumsNeitherStallNorOverflow) {
  for (const int64_t width : {1, 9}) {
    const auto repeated = [&](DType dtype, int64_t length, Exact first, Exact second, Exact rest) {
      return Array(dtype, {length, width}, [=](int64_t i) {
        return i < width ? first : i < 2 * width ? second : rest;
      });
    };
    const std::vector leaves = {repeated(DType::kFloat16, 3000, 1, 1, 1),
                                repeated(DType::kFloat32, 600, 0x1p25L, 1, 1),
                                repeated(DType::kFloat64, 600, 0x1p54L, 1, 1),
                                repeated(DType::kFloat64, 600, 0.1L, 0.1L, 0.1L),
                                repeated(DType::kFloat32, 9, 3e38L, 3e38L, -1e38L),
                                repeated(DType::kFloat64, 600, 1.7e308L, 1.7e308L, -1e306L)};
    CheckScans(*backend_, {leaves, {0}, {{Op::kCumsum}}});
  }
}

TEST_P(Conformance, ScansWithNaNInfinitiesAndMasks) {
  const Shape shape = {5, 3, 21};
  std::vector leaves = {RandomArray(DType::kInt32, shape, 1),
                        RandomArray(DType::kUInt64, shape, 2)};
  for (const DType dtype : {DType::kBFloat16, DType::kFloat64}) {
    leaves.push_back(
        Sprinkled(RandomArray(dtype, shape, 3), {kExactNaN, kExactInf, -kExactInf}, 9, 4));
  }
  for (const int64_t dim : {0, 2}) {
    CheckScans(*backend_, {leaves, {dim}, EveryScan()});
    CheckScans(*backend_, {leaves, {dim}, EveryScan(), RandomMask(shape, 50, 5)});
    CheckScans(
        *backend_,
        {leaves, {dim}, EveryScan(/*skip_nan=*/true), Array(DType::kBool, {3, 1}, {1, 0, 1})});
  }
}

TEST_P(Conformance, ScansOfSeededRandomShapes) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const Shape shape = RandomShape(12'000, seed);
    Question question{{RandomArray(UsualDType(seed), shape, seed)},
                      {static_cast<int64_t>(seed % shape.size())},
                      {{Op::kCumsum}, EveryScan()[1 + seed / 2 % 5]}};
    if (seed % 3 == 0) question.mask = RandomMask(shape, 80, seed);
    CheckScans(*backend_, question);
  }
}

TEST_P(Conformance, ScansOfLongLines) {
  // The int8 extrema tie again and again, so the last tie must carry from part to part.
  CheckScans(*backend_, {{RandomArray(DType::kInt8, {140'001}, 1)}, {0}, {{Op::kCumargmax}}});
  CheckScans(*backend_,
             {{RandomArray(DType::kUInt64, {44'001, 3}, 4)}, {0}, {{Op::kCummin}, {Op::kCumsum}}});
  CheckScans(*backend_, {{RandomArray(DType::kFloat64, {4001, 35}, 2)},
                         {0},
                         {{Op::kCumsum}},
                         RandomMask({4001, 1}, 50, 3)});
}

// Every running op in one direction, and sums with the least, the greatest and a usual discount.
std::vector<Reduction> EveryScanAndDiscount(bool reverse, bool skip_nan = false) {
  std::vector<Reduction> reductions = EveryScan(skip_nan);
  for (const double discount : {0.0, 0.9, 1.0}) {
    reductions.push_back({.op = Op::kCumsum, .skip_nan = skip_nan, .discount = discount});
  }
  for (Reduction& reduction : reductions) reduction.reverse = reverse;
  return reductions;
}

TEST_P(Conformance, ReturnsOfTwoEpisodes) {
  const Array rewards(DType::kInt32, {5}, {1, 2, 4, 8, 16});
  const Array done(DType::kBool, {5}, {0, 0, 1, 0, 0});
  const std::vector<Reduction> reductions = {{.op = Op::kCumsum, .reverse = true, .discount = 0.5},
                                             {.op = Op::kCumsum, .name = "forward"},
                                             {.op = Op::kCumargmax, .reverse = true}};
  const Plan plan = PlanReduce(rewards.tensor(), reductions, {.reset = done.tensor()}).value();
  const std::vector<Array> results = RunPlan(*backend_, plan).value();
  EXPECT_EQ(results[0].dtype(), DType::kFloat64);
  EXPECT_EQ(results[0].values(), (std::vector<Exact>{3, 4, 4, 16, 16}));
  EXPECT_EQ(results[1].values(), (std::vector<Exact>{1, 3, 4, 12, 28}));
  EXPECT_EQ(results[2].values(), (std::vector<Exact>{2, 2, 2, 4, 4}));
}

TEST_P(Conformance, ScansInEitherDirectionWithResetsMasksAndNaN) {
  const Shape shape = {5, 3, 21};
  const std::vector leaves = {
      RandomArray(DType::kInt8, shape, 1), RandomArray(DType::kFloat32, shape, 2),
      RandomArray(DType::kFloat64, shape, 3),
      Sprinkled(RandomArray(DType::kFloat32, shape, 4), {kExactNaN, kExactInf, -kExactInf}, 9, 5)};
  for (const int64_t dim : {0, 2}) {
    CheckScans(*backend_, {leaves, {dim}, EveryScanAndDiscount(/*reverse=*/true)});
    CheckScans(*backend_, {leaves,
                           {dim},
                           EveryScanAndDiscount(/*reverse=*/dim == 0),
                           {},
                           RandomMask({5, 1, 21}, 20, 6)});
    CheckScans(*backend_, {leaves,
                           {dim},
                           EveryScanAndDiscount(/*reverse=*/dim == 2, /*skip_nan=*/true),
                           RandomMask(shape, 70, 7),
                           RandomMask(shape, 20, 8)});
  }
}

TEST_P(Conformance, DiscountedSumsOfSeededRandomShapes) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const Shape shape = RandomShape(6'000, seed);
    Question question{{RandomArray(seed % 4 == 0 ? DType::kFloat64 : DType::kFloat32, shape, seed)},
                      {static_cast<int64_t>(seed % shape.size())},
                      {{.op = Op::kCumsum, .reverse = seed % 5 > 0, .discount = 0.99}}};
    if (seed % 3 == 0) question.mask = RandomMask(shape, 80, seed);
    if (seed % 2 == 0) question.reset = RandomMask(shape, 2, seed + 1);
    CheckScans(*backend_, question);
  }
}

// Backends split such lines into parts. Some parts have a reset, and others pass the carry on.
TEST_P(Conformance, ReversedScansOfLongLines) {
  const Array line = RandomArray(DType::kInt8, {270'001}, 1);
  const Array rare(DType::kBool, line.shape(), [](int64_t i) { return i == 100'000; });
  CheckScans(*backend_, {{line}, {0}, {{.op = Op::kCumargmax, .reverse = true}}});
  CheckScans(*backend_, {{RandomArray(DType::kFloat32, line.shape(), 2)},
                         {0},
                         {{.op = Op::kCumsum, .reverse = true, .discount = 0.99999}},
                         {},
                         rare});
  const Shape columns = {6001, 35};
  const Array staggered(DType::kBool, columns, [](int64_t i) { return i % 9001 == 0; });
  CheckScans(*backend_, {{RandomArray(DType::kFloat64, columns, 3)},
                         {0},
                         {{.op = Op::kCumsum, .reverse = true, .discount = 0.999}},
                         RandomMask({6001, 1}, 50, 4),
                         staggered});
}

TEST_P(Conformance, DiscountedSumsComeBackFromBeyondTheRange) {
  for (const int64_t width : {1, 9}) {
    const Array array(DType::kFloat64, {1900, width},
                      [&](int64_t i) { return i < 3 * width ? 1.7e308L : 0; });
    CheckScans(*backend_, {{array}, {0}, {{.op = Op::kCumsum, .discount = 0.5}}});
  }
}

TEST_P(Conformance, AResetCanLeaveAnIntegerExtremumWithoutAValue) {
  const Array x(DType::kInt32, {3}, {5, 6, 7});
  const Array mask(DType::kBool, {3}, {1, 1, 0});
  const auto run = [&](bool reverse, const std::vector<Exact>& resets) {
    const Reduction reduction{.op = Op::kCummax, .reverse = reverse};
    const Array reset(DType::kBool, {3}, resets);
    const Weighting weighting{.mask = mask.tensor(), .reset = reset.tensor()};
    return RunPlan(*backend_, PlanReduce(x.tensor(), {&reduction, 1}, weighting).value());
  };
  EXPECT_EQ(run(false, {0, 1, 0}).value()[0].values(), (std::vector<Exact>{5, 6, 6}));
  EXPECT_TRUE(absl::IsInvalidArgument(run(false, {0, 0, 1}).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(run(true, {0, 0, 0}).status()));
}

// Where element i of [outer, end - begin, inner] lies in [outer, length, inner].
int64_t OffsetInWhole(const Shape& whole, int64_t begin, int64_t end, int64_t i) {
  const int64_t slab = (end - begin) * whole[2];
  return (i / slab * whole[1] + begin) * whole[2] + i % slab;
}

// Scans [outer, length, inner] along dim 1, in parts that end at `ends` and hand on a carry.
Array ScanInParts(Backend& backend, const Array& array, Reduction reduction,
                  const std::vector<int64_t>& ends, const std::optional<Array>& mask = {}) {
  const Shape& shape = array.shape();
  reduction.axes = Dims{{1}};
  std::vector<Exact> values(array.size());
  DType dtype = array.dtype();
  std::optional<Array> carry;
  int64_t begin = 0;
  for (const int64_t end : ends) {
    const auto slice = [&](const Array& whole) {
      return Array(whole.dtype(), {shape[0], end - begin, shape[2]},
                   [&](int64_t i) { return whole[OffsetInWhole(shape, begin, end, i)]; });
    };
    const Array part = slice(array);
    const std::optional<Array> part_mask = mask ? std::optional(slice(*mask)) : std::nullopt;
    Weighting weighting;
    if (part_mask) weighting.mask = part_mask->tensor();
    Program program = PlanReduce(part.tensor(), {&reduction, 1}, weighting).value().program;

    ScanStep step = program.scan_steps.front();
    step.first = begin;
    step.whole_length = shape[1];
    if (carry) {
      step.carry = static_cast<int32_t>(program.inputs.size());
      const auto* bytes = static_cast<const std::byte*>(carry->tensor().data);
      program.inputs.push_back({bytes, DType::kInt64, carry->size()});
      program.input_bytes += program.inputs.back().bytes();
    }
    program.scan_steps.front() = step;
    const int32_t results = std::exchange(step.output, program.outputs.size());
    step.writes_carry = true;
    program.scan_steps.push_back(step);
    const OutputBuffer states{RoundUp(program.output_block_bytes, kOutputAlignment), DType::kInt64,
                              shape[0] * shape[2] * StateBytes(step.statistic.family) / 8};
    program.outputs.push_back(states);
    program.output_block_bytes = states.offset + states.bytes();

    const std::vector<Array> outputs = RunProgram(backend, program).value();
    for (int64_t i = 0; i < part.size(); ++i) {
      values[OffsetInWhole(shape, begin, end, i)] = outputs[results][i];
    }
    dtype = outputs[results].dtype();
    carry = outputs.back();
    begin = end;
  }
  return {dtype, shape, values};
}

void CheckInParts(Backend& backend, const Array& array, const std::vector<Reduction>& reductions,
                  const std::vector<int64_t>& ends, const std::optional<Array>& mask = {}) {
  const Shape& shape = array.shape();
  std::vector<std::vector<Sample>> cells(shape[0] * shape[2]);
  for (int64_t i = 0; i < array.size(); ++i) {
    cells[i / (shape[1] * shape[2]) * shape[2] + i % shape[2]].push_back(
        {array[i], mask && (*mask)[i] == 0, i});
  }
  for (const Reduction& reduction : reductions) {
    EXPECT_TRUE(JudgeScan(ScanInParts(backend, array, reduction, ends, mask), reduction, cells))
        << OpName(reduction.op) << " of " << array.Describe();
  }
}

TEST_P(Conformance, ScansInPartsAreThoseOfTheWhole) {
  for (const Shape& shape : {Shape{2, 90, 1}, Shape{2, 90, 3}, Shape{1, 90, 17}}) {
    const std::vector<int64_t> ends = {1, 2, 47, 89, 90};
    for (const DType dtype : {DType::kInt8, DType::kUInt64, DType::kFloat32, DType::kFloat64}) {
      Array array = RandomArray(dtype, shape, 1);
      CheckInParts(*backend_, array, EveryScan(), ends);
      if (IsFloat(dtype)) array = Sprinkled(array, {kExactNaN, kExactInf}, 40, 2);
      CheckInParts(*backend_, array, EveryScan(/*skip_nan=*/shape[2] == 3), ends,
                   RandomMask(shape, 50, 3));
    }
  }
}

TEST_P(Conformance, ScansInPartsOfManyTasks) {
  // The second part is itself split, and the int8 extrema tie in every split.
  CheckInParts(*backend_, RandomArray(DType::kInt8, {1, 132'000, 1}, 1),
               {{Op::kCumargmax}, {Op::kCumsum}}, {100, 131'900, 132'000});
  CheckInParts(*backend_, RandomArray(DType::kFloat32, {1, 5, 1100}, 2),
               {{Op::kCumsum}, {Op::kCumargmin}}, {2, 4, 5});
}

TEST_P(Conformance, ACarryKeepsWhatAResultLoses) {
  const auto last = [&](Op op, const std::vector<Exact>& values) {
    const Array array(DType::kFloat64, {1, 4, 1}, values);
    return static_cast<double>(ScanInParts(*backend_, array, {op}, {2, 3, 4})[3]);
  };
  EXPECT_EQ(last(Op::kCumsum, {1e308, 1e308, 0, -1e308}), 1e308);
  EXPECT_EQ(last(Op::kCumsum, {1e30, 1, 0, -1e30}), 1);
  EXPECT_EQ(last(Op::kCumprod, {1e200, 1e200, 1, 0}), 0);
  EXPECT_EQ(last(Op::kCumprod, {0x1p-700, 0x1p-700, 1, 0x1p900}), 0x1p-500);
  // The last tie wins even where only its sign tells.
  EXPECT_TRUE(std::signbit(last(Op::kCummax, {0.0, -0.0, -1, -1})));
  EXPECT_FALSE(std::signbit(last(Op::kCummax, {-0.0, 0.0, -1, -1})));
}

}  // namespace
}  // namespace tdreduce::testing
