// Expressions with known values and gradients: those of dfdx 0.5's tests, and cases that torch gets
// wrong.
#include <cmath>
#include <functional>
#include <numbers>

#include "gmock/gmock.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/graphs.h"

namespace tdreduce::testing {
namespace {

using enum Function;
using ::testing::HasSubstr;
using Name = GraphWriter::Name;
using Values = std::vector<Exact>;

constexpr DType kF32 = DType::kFloat32;
constexpr DType kF64 = DType::kFloat64;
constexpr Exact kInf = INFINITY;
constexpr Exact kNan = NAN;

Array Vector(DType dtype, const Values& values) { return {dtype, {std::ssize(values)}, values}; }

// Each of the first leaves has the expected values, within a relative error.
::testing::AssertionResult Are(const absl::StatusOr<std::vector<Array>>& leaves,
                               const std::vector<Values>& expected, Exact tolerance = 0) {
  if (!leaves.ok()) return ::testing::AssertionFailure() << leaves.status();
  for (size_t k = 0; k < expected.size(); ++k) {
    const Values actual = leaves->at(k).values();
    const auto close = [&](Exact a, Exact b) {
      if (!std::isfinite(b)) return a == b || (a != a && b != b);
      return std::abs(a - b) <= tolerance * std::abs(b);
    };
    if (!std::ranges::equal(actual, expected[k], close)) {
      return ::testing::AssertionFailure()
             << "leaf " << k << " is " << ::testing::PrintToString(actual) << ", not "
             << ::testing::PrintToString(expected[k]);
    }
  }
  return ::testing::AssertionSuccess();
}

// The value of `write(x)`, and the gradient of its mean or sum by x.
template <class Write>
auto ValueAndGradient(Backend& backend, const Array& array, Write write, Op total = Op::kMean) {
  GraphWriter w;
  const Name x = w.Input(array);
  const Name y = write(w, x);
  return w.Run(backend, {y}, Backward{w.Reduce(total, y), {x}});
}

auto Last(Op op) {
  return [op](GraphWriter& w, const Name& x) { return w.Reduce(op, x, {-1}); };
}

auto Calling(Function function, std::vector<nodes::Operand> more = {}) {
  return [=](GraphWriter& w, const Name& x) mutable {
    more.insert(more.begin(), x);
    return w.Call(function, more);
  };
}

TEST_P(Conformance, SoftmaxFamilyHasThePublishedValuesAndGradients) {
  const Array row = Vector(kF32, {-2, -1, 0, 1, 2});
  EXPECT_TRUE(Are(ValueAndGradient(*backend_, row, Last(Op::kLogSumExp)),
                  {{2.4519143}, {0.011656231, 0.03168492, 0.08612854, 0.23412165, 0.6364086}},
                  3e-7));
  EXPECT_TRUE(Are(ValueAndGradient(*backend_, row, Last(Op::kLogSoftmax)),
                  {{-4.4519143, -3.4519143, -2.4519143, -1.4519143, -0.4519143},
                   {0.18834378, 0.16831508, 0.11387146, -0.034121647, -0.43640864}},
                  1e-6));

  const Array rows(kF32, {2, 3}, {-2, -1, 0, 1, 4, 7});
  const Exact total = std::exp(1.0L) + std::exp(4.0L) + std::exp(7.0L);
  const Values last = {std::exp(1.0L) / total, std::exp(4.0L) / total, std::exp(7.0L) / total};
  EXPECT_TRUE(Are(ValueAndGradient(*backend_, rows, Last(Op::kLogSumExp)),
                  {{0.40760595, 7.0509458},
                   {0.045015287, 0.12236424, 0.33262047, last[0] / 2, last[1] / 2, last[2] / 2}},
                  3e-7));
  EXPECT_TRUE(Are(ValueAndGradient(*backend_, rows, Last(Op::kSoftmax)),
                  {{0.09003058, 0.24472849, 0.66524094, last[0], last[1], last[2]}}, 3e-7));
  const Array huge(kF32, {2, 2}, {-1e10, -1e10, 1000, 1000});
  EXPECT_TRUE(Are(ValueAndGradient(*backend_, huge, Last(Op::kSoftmax)),
                  {{0.5, 0.5, 0.5, 0.5}, {0, 0, 0, 0}}));
}

TEST_P(Conformance, ElementwiseFunctionsAtTheirEdges) {
  const auto of_sum = [&](const Values& values, const auto& write) {
    return ValueAndGradient(*backend_, Vector(kF32, values), write, Op::kSum);
  };
  EXPECT_TRUE(Are(of_sum({-1, 0, 1, -2, 2, 1.1, kNan}, Calling(kClamp, {-1.0, 1.0})),
                  {{-1, 0, 1, -1, 1, 1, kNan}, {1, 1, 1, 0, 0, 0, 0}}));
  EXPECT_TRUE(Are(of_sum({0, 5}, Calling(kClamp, {3.0, 1.0})), {{1, 1}, {0, 0}}));
  EXPECT_TRUE(Are(of_sum({0.1F, kInf}, Calling(kClamp, {{}, 0.1})), {{0.1F, 0.1F}, {1, 0}}));
  EXPECT_TRUE(
      Are(of_sum({1, kNan, -kInf, 4}, Calling(kNansTo, {0.0})), {{1, 0, -kInf, 4}, {1, 0, 1, 1}}));
  EXPECT_TRUE(Are(of_sum({-1, 0, 2, kNan}, Calling(kRelu)), {{0, 0, 2, kNan}, {0, 0, 1, 1}}));
  EXPECT_TRUE(Are(of_sum({-1, 0, 2, kNan}, Calling(kAbs)), {{1, 0, 2, kNan}, {-1, 0, 1, 0}}));
  EXPECT_TRUE(Are(of_sum({-1, 0, 4}, Calling(kSqrt)), {{kNan, 0, 2}, {kNan, kInf, 0.25}}));
  EXPECT_TRUE(Are(of_sum({-2, 0, 1}, Calling(kLog)), {{kNan, -kInf, 0}, {-0.5, kInf, 1}}));
  EXPECT_TRUE(Are(of_sum({30}, Calling(kTanh)), {{1}, {4 * std::exp(-60.0L)}}, 1e-7));
  EXPECT_TRUE(Are(of_sum({50}, Calling(kSigmoid)), {{1}, {std::exp(-50.0L)}}, 1e-7));

  const auto masked_by = [](double value) {
    return [value](GraphWriter& w, const Name& x) {
      return w.Call(kValueMask, {x, w.Input(Vector(kF32, {0.1F, 1, kNan})), value});
    };
  };
  EXPECT_TRUE(Are(of_sum({7, 8, 9}, masked_by(0.1)), {{0.1F, 8, 9}, {0, 1, 1}}));
  EXPECT_TRUE(Are(of_sum({7, 8, 9}, masked_by(NAN)), {{7, 8, 9}, {1, 1, 1}}));
}

TEST_P(Conformance, GradientsThatAreEasyToGetWrong) {
  const auto of_sum = [&](const Array& array, const auto& write) {
    return ValueAndGradient(*backend_, array, write, Op::kSum);
  };
  const auto twice = [](GraphWriter& w, const Name& x) {
    return w.Reduce(Op::kLogSumExp, w.Reduce(Op::kLogSumExp, x, {1}), {0});
  };
  EXPECT_TRUE(
      Are(of_sum(Array(kF64, {2, 3}, {-kInf, -kInf, -kInf, 0, -kInf, std::log(3.0L)}), twice),
          {{std::log(4.0L)}, {0, 0, 0, 0.25, 0, 0.75}}, 1e-12));
  EXPECT_TRUE(
      Are(of_sum(Vector(kF32, {1e30F, 1e30F}), Last(Op::kLogSumExp)), {{1e30F}, {0.5, 0.5}}));
  EXPECT_TRUE(Are(of_sum(Vector(kF32, Values(7, 2.3)), Last(Op::kStd)), {{0}, Values(7, 0)}));
  EXPECT_TRUE(Are(of_sum(Vector(kF64, {1.7e15, 1.7e15, 1.7e15 + 1}), Last(Op::kVar)),
                  {{1.0L / 3}, {-1.0L / 3, -1.0L / 3, 2.0L / 3}}, 1e-14));
  EXPECT_TRUE(
      Are(of_sum(Vector(kF64, {3e200, -4e200}), Last(Op::kNorm)), {{5e200}, {0.6, -0.8}}, 1e-15));
  EXPECT_TRUE(Are(of_sum(Vector(kF32, {0, 0}), Last(Op::kNorm)), {{0}, {0, 0}}));
  EXPECT_TRUE(Are(of_sum(Array(kF32, {3, 3}, {2, 3, 4, 3, 0, 4, 0, 0, 4}), Last(Op::kProd)),
                  {{24, 0, 0}, {12, 8, 6, 0, 12, 0, 0, 0, 0}}));
  EXPECT_TRUE(Are(of_sum(Array(kF32, {2, 3}, {5, 1, 5, 1, kNan, 2}), Last(Op::kAmax)),
                  {{5, kNan}, {0.5, 0, 0.5, kNan, kNan, kNan}}));

  // What is masked out has no gradient, whatever was computed from it.
  const auto masked_loss = [](GraphWriter& w, const Name& x) {
    const Name y = w.Input(Vector(kF32, {1, kNan, 5}));
    const Name squares = w.Call(kSquare, {w.Call(kSub, {x, y})});
    return w.Add(nodes::Reduce{squares, {Op::kMean}, w.Call(kIsFinite, {y})});
  };
  EXPECT_TRUE(Are(of_sum(Vector(kF32, {2, 2, 2}), masked_loss), {{5}, {1, 0, -3}}));
}

TEST_P(Conformance, ProductsOfTheOthersOutliveTheProductOfAll) {
  const Array rows(kF64, {3, 3}, {1e-200, -3e-200, 2, 1e200, -3e200, -2, 0, 1e-200, 5});
  const Values others = {-6e-200, 2e-200, 0, 6e200, -2e200, -kInf, 5e-200, 0, 0};
  EXPECT_TRUE(Are(ValueAndGradient(*backend_, rows, Last(Op::kProd), Op::kSum),
                  {{0, kInf, 0}, others}, 1e-12));

  GraphWriter w;
  const Name input = w.Input(Vector(kF64, {1e-200, 2}));
  const Name src = w.Input(Vector(kF64, {3, -1e-250}));
  const Name y = w.Add(
      nodes::ScatterReduce{input, Op::kProd, 0, w.Input(Vector(DType::kInt64, {1, 0})), {}, src});
  EXPECT_TRUE(Are(w.Run(*backend_, {}, Backward{w.Reduce(Op::kSum, y), {input, src}}),
                  {{-1e-250, 3}, {2, 1e-200}}, 1e-12));
}

// The means here, 1e15 + 4/3, are rounded to an eighth.
TEST_P(Conformance, GradientsAtALargeOffset) {
  const auto shifted_variance = [](GraphWriter& w, const Name& x) {
    return w.Reduce(Op::kVar, w.Call(kAdd, {x, 1e15}));
  };
  EXPECT_TRUE(Are(ValueAndGradient(*backend_, Vector(kF32, {0, 1, 3}), shifted_variance),
                  {{7.0L / 3}, {-4.0L / 3, -1.0L / 3, 5.0L / 3}}, 1e-7));

  const auto weighted_mean = [](GraphWriter& w, const Name& weights) {
    const Name x = w.Input(Vector(kF64, {1e15, 1e15 + 1, 1e15 + 3}));
    return w.Add(nodes::Reduce{x, {Op::kMean}, {}, weights});
  };
  EXPECT_TRUE(Are(ValueAndGradient(*backend_, Vector(kF64, {1, 1, 1}), weighted_mean),
                  {{1e15 + 4.0L / 3}, {-4.0L / 9, -1.0L / 9, 5.0L / 9}}, 1e-14));
}

// The result is a millionth of the logsumexp, so it needs that to far more than a float32's digits.
TEST_P(Conformance, LogSumExpKeepsItsDigitsForLaterNodes) {
  Values values(40, 0.75);
  values.front() = 1;
  const Exact exact = std::log(std::exp(1.0L) + 39 * std::exp(0.75L));
  const auto near = static_cast<double>(exact - 2e-6L);
  GraphWriter w;
  const Name y = w.Call(kSub, {w.Reduce(Op::kLogSumExp, w.Input(Vector(kF32, values))), near});
  EXPECT_TRUE(Are(w.Run(*backend_, {y}), {{exact - near}}, 1e-7));
}

TEST_P(Conformance, SegmentMeanGradientsDivideByTheCountInEveryDType) {
  const auto means = [](GraphWriter& w, const Name& x) {
    const Name index = w.Input(Vector(DType::kInt64, {0, 2, 0, 0, 2, 3, 0}));
    return w.Add(nodes::SegmentReduce{x, {.op = Op::kMean, .fill_value = 0}, {}, {}, index, 4});
  };
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, kF32, kF64}) {
    const Array x = Vector(dtype, {1, 10, 2, 4, 20, 7, 5});
    EXPECT_TRUE(Are(ValueAndGradient(*backend_, x, means, Op::kSum),
                    {{3, 0, 15, 7}, {0.25, 0.5, 0.25, 0.25, 0.5, 1, 0.25}}));
  }
}

TEST_P(Conformance, ScatterGradientsShareTiesAndSkipExcludedInput) {
  const auto scatter = [&](Op op, bool exclude_self, const Values& self, const Values& index,
                           const Values& src) {
    GraphWriter w;
    const Name input = w.Input(Vector(kF64, self));
    const Name source = w.Input(Vector(kF64, src));
    const Name y = w.Add(nodes::ScatterReduce{
        input, op, 0, w.Input(Vector(DType::kInt64, index)), {}, source, exclude_self});
    return w.Run(*backend_, {}, Backward{w.Reduce(Op::kSum, y), {input, source}});
  };
  const Exact third = 1.0 / 3;
  EXPECT_TRUE(Are(scatter(Op::kAmax, true, {0, 0}, {0, 0, 1, 1, 1}, {0, -2, 7, 7, 1}),
                  {{0, 0}, {1, 0, 0.5, 0.5, 0}}));
  EXPECT_TRUE(
      Are(scatter(Op::kAmax, true, {5, kNan}, {0, 0, 0}, {5, 5, 1}), {{0, 1}, {0.5, 0.5, 0}}));
  EXPECT_TRUE(
      Are(scatter(Op::kAmax, false, {5}, {0, 0, 0}, {5, 5, 1}), {{third}, {third, third, 0}}));
  EXPECT_TRUE(Are(scatter(Op::kMean, false, {1}, {0, 0}, {2, 3}), {{third}, {third, third}}));
  EXPECT_TRUE(Are(scatter(Op::kProd, false, {2}, {0, 0, 0}, {3, 0, 4}), {{0}, {0, 24, 0}}));
  EXPECT_TRUE(Are(scatter(Op::kMean, true, {1, 2}, {}, {3}), {{1, 1}, {0}}));
}

TEST_P(Conformance, ExpressionsRoundOnceAndWrapIntegers) {
  GraphWriter w;
  // In float16 the squares would be infinite.
  const Name halves = w.Input(Vector(DType::kFloat16, {300, 400}));
  const Name length = w.Call(kSqrt, {w.Reduce(Op::kSum, w.Call(kSquare, {halves}))});
  const Name rounded = w.Add(nodes::Cast{w.Call(kSquare, {halves}), DType::kFloat16});
  const Name bytes = w.Input(Vector(DType::kUInt8, {200, 3}));
  const Name doubled = w.Call(kAdd, {bytes, bytes});
  const Name big = w.Input(Vector(DType::kUInt64, {0x1p63L + 1, 5}));
  const Name reals = w.Input(Vector(kF32, {-2.7, kNan, 1e30}));
  EXPECT_TRUE(
      Are(w.Run(*backend_,
                {length, w.Call(kSqrt, {rounded}), w.Reduce(Op::kSum, doubled),
                 w.Call(kDiv, {bytes, int64_t{2}}), w.Call(kEq, {bytes, int64_t{456}}),
                 w.Call(kMaximum, {big, int64_t{6}}), w.Add(nodes::Cast{reals, DType::kInt64}),
                 w.Add(nodes::Cast{reals, DType::kBool})}),
          {{500},
           {kInf, kInf},
           {150},
           {100, 1.5},
           {0, 0},
           {0x1p63L + 1, 6},
           {-2, 0, 0x1p63L - 1},
           {1, 1, 1}}));
}

TEST_P(Conformance, AConfidentSoftmaxKeepsItsSmallGradient) {
  for (const Exact lead : {0.5L, 8.25L, 8.5L, 20.0L, 45.0L, 700.0L}) {
    const Exact rest = 1 / (1 + std::exp(lead));
    for (const auto& [op, slope] :
         {std::pair(Op::kLogSoftmax, rest), std::pair(Op::kSoftmax, rest * (1 - rest))}) {
      GraphWriter w;
      const Name x = w.Input(Vector(kF64, {lead, 0}));
      const Backward by_first{w.Reduce(op, x, {0}), {x}, w.Input(Vector(kF64, {1, 0}))};
      EXPECT_TRUE(Are(w.Run(*backend_, {}, by_first), {{slope, -slope}}, 2e-12))
          << OpName(op) << " of " << lead;
    }
  }
}

TEST_P(Conformance, SignedAndUnsignedIntegersCompareExactly) {
  const Values signeds = {-0x1p63L, -1, 0, 0x1p53L, 0x1p53L + 1, 0x1p63L - 1};
  const Values unsigneds = {0, 0x1p53L, 0x1p53L + 1, 0x1p63L - 1, 0x1p63L, 0x1p64L - 1};
  GraphWriter w;
  const Name s = w.Input(Array(DType::kInt64, {6, 1}, signeds));
  const Name u = w.Input(Vector(DType::kUInt64, unsigneds));
  std::vector<Name> outputs;
  std::vector<Values> expected;
  const auto add = [&](Function function, auto compare) {
    for (const bool swapped : {false, true}) {
      outputs.push_back(w.Call(function, {swapped ? u : s, swapped ? s : u}));
      Values& truths = expected.emplace_back();
      for (const Exact a : signeds) {
        for (const Exact b : unsigneds) truths.push_back(swapped ? compare(b, a) : compare(a, b));
      }
    }
  };
  add(kEq, std::equal_to());
  add(kNe, std::not_equal_to());
  add(kLt, std::less());
  add(kLe, std::less_equal());
  add(kGt, std::greater());
  add(kGe, std::greater_equal());
  EXPECT_TRUE(Are(w.Run(*backend_, outputs), expected));
}

TEST_P(Conformance, ChoicesOrderTheWholeRangeOfUInt64) {
  GraphWriter w;
  const Name u = w.Input(Vector(DType::kUInt64, {0x1p64L - 1, 0x1p53L + 1, 1}));
  const Name s = w.Input(Vector(DType::kInt64, {-1, 0x1p53L, 1}));
  const Name low = w.Input(Vector(DType::kUInt8, {2, 2, 2}));
  EXPECT_TRUE(Are(w.Run(*backend_, {w.Call(kClamp, {u, int64_t{2}, int64_t{10}}),
                                    w.Call(kClamp, {u, low, int64_t{10}}),
                                    w.Call(kValueMask, {low, u, s}), w.Call(kMinimum, {u, s})}),
                  {{10, 10, 2}, {10, 10, 2}, {2, 2, 1}, {-1, 0x1p53L, 1}}));
}

TEST_P(Conformance, FloatsCastToTheWholeRangeOfUInt64) {
  GraphWriter w;
  const Name reals = w.Input(Vector(
      DType::kFloat64, {2.7, 0x1p63L - 1024, 0x1p63L, 1e19L, 0x1p64L - 2048, 0x1p64L, kInf, kNan}));
  EXPECT_TRUE(
      Are(w.Run(*backend_, {w.Add(nodes::Cast{reals, DType::kUInt64})}),
          {{2, 0x1p63L - 1024, 0x1p63L, 1e19L, 0x1p64L - 2048, 0x1p64L - 1, 0x1p64L - 1, 0}}));
}

// The first two lie just past a tie of float32, by less than float64 holds. The third is the tie.
TEST_P(Conformance, LargeIntegersAreRoundedOnceToANarrowFloat) {
  GraphWriter w;
  constexpr long double kTie = 0x1p60L + 0x1p36L;
  const Name with_sign = w.Input(Vector(DType::kInt64, {kTie + 1, -kTie - 1, kTie, 0x1p24L + 3}));
  const Name without = w.Input(Vector(DType::kUInt64, {8 * kTie + 1, 0x1p64L - 1}));
  EXPECT_TRUE(Are(
      w.Run(*backend_, {w.Add(nodes::Cast{with_sign, DType::kFloat32}),
                        w.Add(nodes::Cast{without, DType::kFloat32})}),
      {{0x1p60L + 0x1p37L, -0x1p60L - 0x1p37L, 0x1p60L, 0x1p24L + 4}, {0x1p63L + 0x1p40L, 0x1p64L}},
      /*tolerance=*/0));
}

TEST_P(Conformance, ComputedIndicesAndWeightsAreCheckedByTheRun) {
  const auto run = [&](int64_t shift, double lower) {
    GraphWriter w;
    const Name x = w.Input(Array(kF32, {2, 3}, {1, 9, 2, 8, 3, 4}));
    const Name index = w.Call(kAdd, {w.Reduce(Op::kArgmax, x, {1}, true), shift});
    const Name picked = w.Add(nodes::Gather{x, 1, index});
    const Name weighted = w.Add(nodes::Reduce{x, {Op::kSum}, {}, w.Call(kSub, {x, lower})});
    const Name by_segment = w.Add(nodes::SegmentReduce{
        x, {Op::kSum}, {}, {}, w.Add(nodes::Reshape{index, {-1}}), /*num_segments=*/3});
    return w.Run(*backend_, {picked, weighted, by_segment});
  };
  EXPECT_TRUE(Are(run(1, 1), {{2, 3}, {148}, {0, 0, 0, 8, 3, 4, 1, 9, 2}}));
  for (const int64_t shift : {-1, 2, 1 << 30}) {
    EXPECT_THAT(
        run(shift, 1).status().ToString(),
        HasSubstr(R"(INVALID_ARGUMENT: node "n2": an index is negative, or not less than 3)"));
  }
  EXPECT_THAT(run(0, 1.5).status().ToString(), HasSubstr(R"(node "n4": a weight is negative)"));
}

TEST_P(Conformance, RandomValuesFollowTheirSeedAndDistribution) {
  constexpr int64_t kCount = 4096;
  GraphWriter w;
  const auto draw = [&](Fill fill, DType dtype, uint64_t seed, const Shape& shape = {4096}) {
    return w.Add(nodes::Constructor{.fill = fill, .shape = shape, .dtype = dtype, .seed = seed});
  };
  const auto leaves =
      w.Run(*backend_, {draw(Fill::kRand, kF64, 7), draw(Fill::kRand, kF64, 7, {2, 5}),
                        draw(Fill::kRand, kF64, 8), draw(Fill::kRand, DType::kBFloat16, 7),
                        draw(Fill::kRandn, kF32, 7)});
  ASSERT_TRUE(leaves.ok()) << leaves.status();
  const Values uniform = (*leaves)[0].values();
  // From a plain SplitMix64 in Python. Users may rely on the values of a seed.
  EXPECT_EQ(uniform[0], 0x1.92fda4275aadap-2);
  EXPECT_EQ(uniform[kCount - 1], 0x1.e9a8c032dcb58p-2);
  EXPECT_EQ((*leaves)[1].values(), Values(uniform.begin(), uniform.begin() + 10));
  EXPECT_NE((*leaves)[2].values(), uniform);
  EXPECT_EQ(std::ranges::max((*leaves)[3].values()), 255.0L / 256);

  // Kolmogorov and Smirnov's distance, which exceeds 1.95 / sqrt(n) once in a thousand times.
  const auto distance = [](Values values, auto cdf) {
    std::ranges::sort(values);
    Exact most = 0;
    for (int64_t i = 0; i < kCount; ++i) {
      most = std::max(most, std::abs(cdf(values[i]) - (i + 0.5L) / kCount));
    }
    return most * std::sqrt(kCount);
  };
  EXPECT_LT(distance(uniform, std::identity()), 1.95);
  EXPECT_LT(distance((*leaves)[4].values(),
                     [](Exact x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }),
            1.95);
}

}  // namespace
}  // namespace tdreduce::testing
