// The numeric contract: special values, extreme magnitudes and cancellation.
#include <cfloat>
#include <cmath>
#include <random>

#include "tests/conformance/suite.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

constexpr std::array kFloats = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                DType::kFloat64};

std::vector<Exact> Uniform(int64_t count, Exact low, Exact high) {
  std::mt19937_64 random(count);
  std::vector<Exact> values(count);
  for (Exact& value : values) value = low + (high - low) * (0x1p-64L * random());
  return values;
}

std::vector<Reduction> Spreads(bool skip_nan = false) {
  return {{.op = Op::kMean, .skip_nan = skip_nan},
          {.op = Op::kVar, .skip_nan = skip_nan},
          {.op = Op::kStd, .skip_nan = skip_nan, .correction = 0}};
}

std::vector<Reduction> Magnitudes() {
  return {{.op = Op::kSum},       {.op = Op::kMean},         {.op = Op::kVar},
          {.op = Op::kStd},       {.op = Op::kNorm},         {.op = Op::kNorm, .p = 1},
          {.op = Op::kLogSumExp}, {.op = Op::kNorm, .p = 3}, {.op = Op::kNorm, .p = -1}};
}

TEST_P(Conformance, NaNAndInfinitiesAnywhere) {
  const std::vector<std::vector<Exact>> kinds = {
      {NAN}, {INFINITY}, {-INFINITY}, {NAN, INFINITY, -INFINITY}};
  std::vector<Array> leaves;
  for (const DType dtype : kFloats) {
    for (const auto& specials : kinds) {
      leaves.push_back(Sprinkled(RandomArray(dtype, {19, 45}, 1), specials, 30, leaves.size()));
    }
  }
  for (const bool skip_nan : {false, true}) {
    for (const auto& dims : {std::vector<int64_t>{0}, {1}, {0, 1}}) {
      Check(leaves, dims, EveryOp(skip_nan));
    }
  }
}

TEST_P(Conformance, OneSpecialValueInEachPosition) {
  constexpr int64_t kSide = 70;
  for (const Exact special : {NAN, INFINITY, -INFINITY}) {
    const Array diagonal(DType::kFloat32, {kSide, kSide},
                         [&](int64_t i) { return i / kSide == i % kSide ? special : i % 11; });
    for (const bool skip_nan : {false, true}) {
      Check(diagonal, {0}, EveryOp(skip_nan));
      Check(diagonal, {1}, EveryOp(skip_nan));
    }
  }
}

TEST_P(Conformance, NothingButOneSpecialValue) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const Exact special : {NAN, INFINITY, -INFINITY, 0.0F}) {
      std::vector<Exact> values(40, special);
      CheckInEveryPattern(dtype, values, EveryOp());
      values[0] = values[1] = NAN;
      CheckInEveryPattern(dtype, values, EveryOp(/*skip_nan=*/true));
    }
  }
}

TEST_P(Conformance, ConstantInputHasExactlyNoVariance) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const Exact constant : {2.3L, -1e-30L, 1.7e15L + 1, 3e38L}) {
      CheckInEveryPattern(dtype, std::vector<Exact>(1100, constant), Spreads());
      std::vector<Exact> with_nan(99, constant);
      with_nan[0] = NAN;
      CheckInEveryPattern(dtype, with_nan, Spreads(/*skip_nan=*/true));
    }
  }
  CheckInEveryPattern(DType::kFloat64, std::vector<Exact>(99, DBL_MAX), Spreads());
  CheckInEveryPattern(DType::kInt64, std::vector<Exact>(1100, 1'700'000'000'000'000'001),
                      Spreads());
}

TEST_P(Conformance, SmallSpreadAtALargeOffset) {
  const std::pair<DType, Exact> cases[] = {{DType::kFloat32, 1e7},   {DType::kFloat64, 1.7e15},
                                           {DType::kInt32, 2e9},     {DType::kInt64, -1.7e18},
                                           {DType::kUInt64, 1.8e19}, {DType::kUInt16, 65000}};
  for (const auto& [dtype, offset] : cases) {
    for (const int64_t count : {5, 9001}) {
      std::vector<Exact> values = Uniform(count, offset, offset + 10);
      CheckInEveryPattern(dtype, values, Spreads());
      values[0] = 0;  // A first element that is no guide to the mean.
      CheckInEveryPattern(dtype, values, Spreads());
      if (!IsFloat(dtype)) continue;
      values[0] = NAN;
      CheckInEveryPattern(dtype, values, Spreads(/*skip_nan=*/true));
    }
  }
}

TEST_P(Conformance, IntermediatesNeitherOverflowNorUnderflow) {
  const std::pair<DType, Exact> cases[] = {
      {DType::kFloat16, 6e4},    {DType::kFloat16, 1e-6},   {DType::kBFloat16, 3e38},
      {DType::kFloat32, 3e38},   {DType::kFloat32, 9e-27},  {DType::kFloat32, 1e-42},
      {DType::kFloat64, 1e308},  {DType::kFloat64, 1e154},  {DType::kFloat64, 1e152},
      {DType::kFloat64, 1e-121}, {DType::kFloat64, 1e-160}, {DType::kFloat64, 1e-315}};
  for (const auto& [dtype, size] : cases) {
    CheckInEveryPattern(dtype, Uniform(9, size / 2, size), Magnitudes());
    CheckInEveryPattern(dtype, Uniform(1500, -size, size), Magnitudes());
  }
}

TEST_P(Conformance, MagnitudesThatDifferBetweenParts) {
  const std::pair<Exact, Exact> sizes[] = {
      {1e-300, 1}, {1e300, 1}, {1e300, 1e-300}, {0, 1e-300}, {1e-200, 0}};
  for (const auto& [first, second] : sizes) {
    std::vector<Exact> values = Uniform(4200, first / 2, first);
    for (const Exact value : Uniform(200, second / 2, second)) values.push_back(value);
    Check(Array(DType::kFloat64, {4400}, values), {0}, Magnitudes());
    Check(Array(DType::kFloat64, {2200, 2}, values), {0}, Magnitudes());
  }
  CheckInEveryPattern(DType::kFloat64, {DBL_MAX, DBL_MAX, -DBL_MAX, -DBL_MAX / 2}, Magnitudes());
  CheckInEveryPattern(DType::kFloat64, {-DBL_MAX, -DBL_MAX, INFINITY}, Magnitudes());
}

TEST_P(Conformance, SumsBesideTheLargestDouble) {
  for (const Exact other : Uniform(12, 1e307, 8e307)) {
    std::vector<Exact> values(40, 0);
    values[0] = other;
    values[1 + static_cast<size_t>(other / 2.1e306)] = -DBL_MAX;
    CheckInEveryPattern(DType::kFloat64, values, {{.op = Op::kSum}, {.op = Op::kStd}});

    for (const Shape& shape : {Shape{40, 1}, {40, 16}}) {
      const Array array(DType::kFloat64, shape, [&](int64_t i) { return values[i / shape[1]]; });
      const auto sums = Reduce(*backend_, array.tensor(), {{.op = Op::kCumsum, .axes = Dims{{0}}}});
      Exact total = 0;
      for (int64_t row = 0; row < shape[0]; ++row) {
        total += array[row * shape[1]];
        ASSERT_TRUE(Matches(sums.value()[0][row * shape[1]], {total}, DType::kFloat64)) << row;
      }
    }
  }
}

TEST_P(Conformance, AZeroFactorOutweighsAnyOverflow) {
  for (const size_t where : {0, 1500, 2999}) {
    std::vector<Exact> values(3000, 1e30);
    values[where] = 0;
    CheckInEveryPattern(DType::kFloat32, values, {{.op = Op::kProd}});
  }
}

TEST_P(Conformance, NoPartOfAProductLeavesTheRange) {
  const auto check = [&](DType dtype, Exact first, Exact second, int64_t pairs) {
    std::vector<Exact> by_turns;
    for (int64_t i = 0; i < pairs; ++i) by_turns.insert(by_turns.end(), {first, second});
    CheckInEveryPattern(dtype, by_turns, {{.op = Op::kProd}});
    std::vector<Exact> in_halves(pairs, first);
    in_halves.resize(2 * pairs, second);
    CheckInEveryPattern(dtype, in_halves, {{.op = Op::kProd}, {.op = Op::kProd, .skip_nan = true}});
  };
  check(DType::kFloat64, 2, 0.5, 2000);
  check(DType::kFloat32, 1e-30L, -1e30L, 41);
  check(DType::kFloat64, DBL_MAX, 0x1.1p-1024L, 20);
  check(DType::kFloat64, 0x3p-1074L, 1e308L, 3);
  check(DType::kFloat64, 1e-300L, std::numeric_limits<Exact>::infinity(), 20);
  check(DType::kFloat64, -1e300L, 1e10L, 21);
}

TEST_P(Conformance, LogSumExpNearZeroKeepsItsDigits) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    for (const size_t count : {2, 700}) {
      std::vector<Exact> values(count, -45);
      values[count / 2] = 0;
      CheckInEveryPattern(dtype, values, {{.op = Op::kLogSumExp}});
    }
  }
}

TEST_P(Conformance, LongSumsDoNotStall) {
  std::vector<Exact> values(5001, 1);
  values[0] = 0x1p25L;
  CheckInEveryPattern(DType::kFloat32, values, {{.op = Op::kSum}, {.op = Op::kMean}});
  values[0] = 0x1p54L;
  CheckInEveryPattern(DType::kFloat64, values, {{.op = Op::kSum}, {.op = Op::kMean}});
}

// Log-probabilities have a logsumexp of nearly 0, where every error of a term shows.
TEST_P(Conformance, LogSumExpThatCancels) {
  std::vector<Exact> values = Uniform(100, -3, 3);
  Exact total = 0;
  for (const Exact value : values) total += std::exp(value);
  for (Exact& value : values) value -= std::log(total);
  CheckInEveryPattern(DType::kFloat32, values, {{.op = Op::kLogSumExp}});
  // A largest value of kMinRoughPivot is the least at which the CPU sums rough exponentials. The
  // other terms are small, so the result stays near it, where their error shows most.
  values = Uniform(100, -9, -6);
  values[77] = 0.125;
  CheckInEveryPattern(DType::kFloat32, values, {{.op = Op::kLogSumExp}});
}

TEST_P(Conformance, NormsOfUnusualOrders) {
  std::vector<Reduction> norms;
  for (const double p : {0.01, 0.5, 2.5, 300.0, -0.3, -50.0})
    norms.push_back({.op = Op::kNorm, .p = p});
  CheckInEveryPattern(DType::kFloat32, Uniform(50, -1e4, 1e4), norms);
  CheckInEveryPattern(DType::kFloat64, Uniform(150, 0, 2), norms);
}

TEST_P(Conformance, CorrectionSetsTheDivisor) {
  std::vector<Reduction> ops;
  for (const double correction : {0.0, 0.5, -2.0, 4.0, 9.0}) {
    ops.push_back({.op = Op::kVar, .correction = correction});
    ops.push_back({.op = Op::kStd, .correction = correction});
  }
  CheckInEveryPattern(DType::kFloat32, {1, 2, 4, 8}, ops);
  CheckInEveryPattern(DType::kFloat32, {3, 3, 3, 3}, ops);
}

TEST_P(Conformance, OutputDtypeRoundsOnce) {
  for (const DType output : kFloats) {
    std::vector<Reduction> ops = EveryOp();
    for (Reduction& op : ops) op.output_dtype = output;
    for (const DType input : {DType::kFloat16, DType::kFloat32, DType::kInt8, DType::kUInt64}) {
      const Array array = RandomArray(input, {35, 90}, 1);
      Check(array, {0}, ops);
      Check(array, {1}, ops);
    }
  }
}

TEST_P(Conformance, ExtremaTakeTheFirstTieAndKeepAllBits) {
  const std::vector<Reduction> ops = {
      {.op = Op::kAmin}, {.op = Op::kAmax}, {.op = Op::kArgmin}, {.op = Op::kArgmax}};
  CheckInEveryPattern(DType::kFloat32, {-0.0L, 0, -0.0L, 0}, ops);
  CheckInEveryPattern(DType::kInt64, {INT64_MAX - 1, INT64_MAX, INT64_MIN + 1, INT64_MIN}, ops);
  CheckInEveryPattern(DType::kInt64, std::vector<Exact>(40, INT64_MIN), ops);
  CheckInEveryPattern(DType::kUInt64, {UINT64_MAX - 1, 1, UINT64_MAX, 0, UINT64_MAX}, ops);
  std::vector<Exact> ties(9000, 1);
  ties[4500] = ties[4501] = ties[8999] = 2;
  CheckInEveryPattern(DType::kFloat16, ties, ops);
}

TEST_P(Conformance, AnyNonzeroByteIsTrue) {
  const uint8_t bytes[] = {0, 1, 2, 255};
  Check(Array(Tensor{DType::kBool, {4}, bytes}), {0}, EveryOp());
}

}  // namespace
}  // namespace tdreduce::testing
