// Running sums, products and extrema, against plain loops in long double.
#include <cmath>

#include "tests/conformance/reference.h"
#include "tests/conformance/samples.h"
#include "tests/conformance/suite.h"

namespace tdreduce::testing {
namespace {

constexpr Exact kEpsilon = 0x1p-53L;

// Every running op at once.
class Running {
 public:
  explicit Running(Op op) : op_(op) {}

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
      return {std::isfinite(total_) ? total_ - lost_ : total_, kEpsilon * magnitudes_};
    }
    return product_.Result();
  }

 private:
  void Accumulate(Exact x) {
    const auto bits = std::fabs(x) < 0x1p64L ? static_cast<uint64_t>(static_cast<__int128>(x)) : 0;
    if (op_ == Op::kCumsum) {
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

  Op op_;
  int64_t count_ = 0;
  Exact total_ = 0;
  uint64_t wrapped_ = op_ == Op::kCumprod ? 1 : 0;
  Exact lost_ = 0;
  Exact magnitudes_ = 0;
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
    Running running(reduction.op);
    int64_t index = 0;
    for (const Sample& sample : cell) {
      if (sample.counts(reduction)) running.Add(sample.value, index);
      ++index;
      auto match = Matches(result[sample.offset], running.Result(result.dtype()), result.dtype());
      if (!match) return match << " at element " << sample.offset;
    }
  }
  return ::testing::AssertionSuccess();
}

std::vector<Reduction> EveryScan(bool skip_nan = false) {
  std::vector<Reduction> reductions;
  for (const Op op : kAllOps) {
    if (op >= Op::kCumsum) reductions.push_back({.op = op, .skip_nan = skip_nan});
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
    Question question{{RandomArray(kAllDTypes[kAllDTypes.size() - 1 - seed % 5], shape, seed)},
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

}  // namespace
}  // namespace tdreduce::testing
