// Every code of the 8-bit floats, against the formulas of their specifications.
#include <cmath>

#include "gmock/gmock.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/graphs.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

constexpr DType kFloat8s[] = {DType::kFloat8E4M3FN, DType::kFloat8E5M2, DType::kFloat8E4M3FNUZ,
                              DType::kFloat8E5M2FNUZ, DType::kFloat8E8M0FNU};

// The value of a code's sign, exponent and mantissa, as if no code stood for NaN or infinity.
Exact ByFormula(int code, int mantissa_bits, int bias) {
  const int exponent = code % 128 >> mantissa_bits;
  const Exact fraction = std::ldexp(code % (1 << mantissa_bits), -mantissa_bits);
  const Exact magnitude =
      exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  return code < 128 ? magnitude : -magnitude;
}

Exact ValueOfCode(DType dtype, int code) {
  switch (dtype) {
    case DType::kFloat8E4M3FN:
      return code % 128 == 127 ? NAN : ByFormula(code, 3, 7);
    case DType::kFloat8E5M2:
      return ByFormula(code, 2, 15) * (code % 128 < 124 ? 1 : code % 128 == 124 ? INFINITY : NAN);
    case DType::kFloat8E4M3FNUZ:
      return code == 128 ? NAN : ByFormula(code, 3, 8);
    case DType::kFloat8E5M2FNUZ:
      return code == 128 ? NAN : ByFormula(code, 2, 16);
    default:
      return code == 255 ? NAN : std::ldexp(1.0L, code - 127);
  }
}

// Row i repeats code i.
Array EveryCode(DType dtype, int64_t width) {
  const Array codes(DType::kUInt8, {256, width}, [&](int64_t i) { return i / width; });
  return Array(Tensor{dtype, codes.shape(), codes.tensor().data});
}

bool IsSameValue(Exact a, Exact b) { return std::isnan(a) ? std::isnan(b) : a == b; }

Array CastOn(Backend& backend, const Array& array, DType dtype) {
  GraphWriter w;
  return w.Run(backend, {w.Add(nodes::Cast{w.Input(array), dtype})}).value().front();
}

TEST_P(Conformance, EveryFloat8CodeIsReadExactly) {
  for (const DType dtype : kFloat8s) {
    const Array widened = CastOn(*backend_, EveryCode(dtype, 1), DType::kFloat64);
    for (int code = 0; code < 256; ++code) {
      const Exact expected = ValueOfCode(dtype, code);
      ASSERT_TRUE(IsSameValue(widened[code], expected)) << DTypeName(dtype) << " " << code;
      ASSERT_TRUE(expected != 0 || std::signbit(widened[code]) == std::signbit(expected));
    }
    for (const int64_t width : {1, 67}) {
      const Axes rows = LeafDims{{1}};
      const std::vector<Array> results =
          Reduce(*backend_, EveryCode(dtype, width).tensor(),
                 {{Op::kMean, rows}, {Op::kAmax, rows}, {Op::kMedian, rows}})
              .value();
      for (const Array& result : results) {
        EXPECT_EQ(result.dtype(), &result == &results[1] ? dtype : DType::kFloat32);
        for (int code = 0; code < 256; ++code) {
          ASSERT_TRUE(IsSameValue(result[code], ValueOfCode(dtype, code)))
              << DTypeName(dtype) << " " << code;
        }
      }
    }
  }
}

TEST_P(Conformance, Float8RoundsOnceToTheNearestCode) {
  for (const DType dtype : kFloat8s) {
    const bool is_scale = dtype == DType::kFloat8E8M0FNU;
    std::vector<Exact> given = {NAN};
    std::vector<Exact> expected = {NAN};
    const auto add = [&](Exact from, Exact to) {
      given.insert(given.end(), {from, -from});
      expected.insert(expected.end(), {to, is_scale ? NAN : -to});
    };
    const Exact overflow = dtype == DType::kFloat8E5M2 ? INFINITY : NAN;
    for (int code = 0; std::isfinite(ValueOfCode(dtype, code)); ++code) {
      const Exact value = ValueOfCode(dtype, code);
      const bool is_last = !std::isfinite(ValueOfCode(dtype, code + 1));
      const Exact next = is_last ? overflow : ValueOfCode(dtype, code + 1);
      const Exact last_gap = is_last && !is_scale ? value - ValueOfCode(dtype, code - 1) : value;
      const Exact tie = value + (is_last ? last_gap : next - value) / 2;
      add(value, value);
      // Through float32 these two would become the tie.
      add(tie * (1 - 0x1p-40L), value);
      add(tie * (1 + 0x1p-40L), next);
      add(tie, is_scale || code % 2 == 1 ? next : value);
    }
    add(0, is_scale ? NAN : 0);
    add(1e-300, ValueOfCode(dtype, 0));
    add(1e300, overflow);
    add(INFINITY, overflow);
    const Array actual = CastOn(*backend_, {DType::kFloat64, {std::ssize(given)}, given}, dtype);
    for (int64_t i = 0; i < actual.size(); ++i) {
      ASSERT_TRUE(IsSameValue(actual[i], expected[i])) << DTypeName(dtype) << " of " << given[i];
    }
  }
}

TEST_P(Conformance, WhatIsComputedFromFloat8IsFloat32) {
  GraphWriter w;
  const auto x = w.Input(Array(DType::kFloat8E4M3FN, {2}, {448, -0.5}));
  const auto squares = w.Call(Function::kMul, {x, x});
  const auto total = w.Reduce(Op::kSum, squares);
  const std::vector<Array> results =
      w.Run(*backend_, {squares, w.Call(Function::kLt, {x, 1000.0})}, Backward{total, {x}}).value();
  EXPECT_EQ(results[0].dtype(), DType::kFloat32);
  EXPECT_THAT(results[0].values(), ::testing::ElementsAre(448 * 448, 0.25));
  EXPECT_THAT(results[1].values(), ::testing::ElementsAre(1, 1));
  EXPECT_EQ(results[2].dtype(), DType::kFloat32);
  EXPECT_THAT(results[2].values(), ::testing::ElementsAre(896, -1));
}

TEST_P(Conformance, Float8AsAnOutputDType) {
  const Array zeros(DType::kFloat32, {2, 64}, [](int64_t) { return 0; });
  const auto softmax = [&](DType dtype) {
    return Reduce(*backend_, zeros.tensor(),
                  {{.op = Op::kSoftmax, .axes = LeafDims{{1}}, .output_dtype = dtype}});
  };
  EXPECT_THAT(softmax(DType::kFloat8E5M2).value().front().values(), ::testing::Each(1.0 / 64));
  EXPECT_THAT(softmax(DType::kFloat8E8M0FNU).status().message(), ::testing::HasSubstr("has no 0"));
}

TEST_P(Conformance, Float8IsScatteredIntoFloat32) {
  const Array src(DType::kFloat8E4M3FN, {2}, {448, 448});
  const Array index(DType::kInt64, {2}, {1, 1});
  const Array input(DType::kFloat32, {2}, {1, 2});
  const Scatter scatter{.index = index.tensor()};
  const Plan plan = PlanScatterReduce(input.tensor(), src.tensor(), scatter).value();
  EXPECT_THAT(RunPlan(*backend_, plan).value().front().values(), ::testing::ElementsAre(1, 898));
  EXPECT_THAT(PlanScatterReduce(src.tensor(), src.tensor(), scatter).status().message(),
              ::testing::HasSubstr("give an input of float32"));
}

}  // namespace
}  // namespace tdreduce::testing
