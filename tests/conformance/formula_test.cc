// Map steps: each instruction, and each way to read memory.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <random>

#include "tests/conformance/suite.h"
#include "tests/conformance/support/formulas.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

using enum DType;
using enum Opcode;
using Values = std::vector<Exact>;

// The elements of the formula that `write` writes.
Values Map(Backend& backend, int64_t elements, const std::function<void(FormulaWriter&)>& write,
           std::optional<DType> dtype = {}) {
  Program program;
  FormulaWriter writer(program, elements);
  write(writer);
  const DType own = writer.formula().code.back().real ? kFloat64 : kInt64;
  writer.WriteTo(AddOutput(program, dtype.value_or(own), elements, program.output_block_bytes));
  return RunProgram(backend, program).value().front().values();
}

// One instruction, with an array for each operand.
Values Apply(Backend& backend, Opcode opcode, const std::vector<Array>& operands,
             DType dtype = kFloat64) {
  return Map(backend, operands.front().size(), [&](FormulaWriter& f) {
    for (const Array& operand : operands) f.Load(BufferOf(operand));
    const uint8_t last = operands.size() - 1;
    f.Apply(opcode, {0, std::min<uint8_t>(1, last), last}, dtype);
  });
}

Array Flat(DType dtype, const Values& values) { return {dtype, {std::ssize(values)}, values}; }

// Two arrays that pair each value with each.
std::vector<Array> Pairs(DType dtype, const Values& values) {
  const int64_t n = std::ssize(values);
  return {Array(dtype, {n * n}, [&](int64_t i) { return values[i / n]; }),
          Array(dtype, {n * n}, [&](int64_t i) { return values[i % n]; })};
}

bool Same(Exact a, Exact b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

::testing::AssertionResult AreExactly(const Values& actual,
                                      const std::function<Exact(int64_t)>& expected) {
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    if (Same(actual[i], expected(i))) continue;
    return ::testing::AssertionFailure()
           << "element " << i << " is " << actual[i] << ", not " << expected(i);
  }
  return ::testing::AssertionSuccess();
}

Values WithNegatives(Values values) {
  for (size_t i = 0, n = values.size(); i < n; ++i) values.push_back(-values[i]);
  return values;
}

// Doubles at the edges of the range, and of both signs. 2^63 is not among them, since glibc's
// powl(-inf, -2^63), which serves as the reference, is wrong.
Values SpecialReals() {
  return WithNegatives({0, DBL_TRUE_MIN, 1e-310, DBL_MIN, 1e-200, 0.1, 0.5, 1, 2, 2.5, 3, 1e10,
                        0x1p53, 1e200, DBL_MAX, kExactInf, kExactNaN});
}

Values SpecialIntegers() {
  return {0,     1,      -1,      2,        127,         128,         -129,      255,      256,
          65535, -32769, 0x1p31L, -0x1p32L, 0x1p53L + 1, 0x1p62L + 3, INT64_MAX, INT64_MIN};
}

// The nearest value of a float dtype, ties to even.
Exact Rounded(Exact x, DType dtype) {
  if (x == 0 || !std::isfinite(x)) return x;
  const auto [digits, top] = dtype == kFloat16    ? std::pair(11, 15)
                             : dtype == kBFloat16 ? std::pair(8, 127)
                             : dtype == kFloat32  ? std::pair(24, 127)
                                                  : std::pair(53, 1023);
  const int last_place = std::max(std::ilogb(x), 1 - top) + 1 - digits;
  const Exact rounded = std::ldexp(std::nearbyint(std::ldexp(x, -last_place)), last_place);
  return std::fabs(rounded) >= std::ldexp(1.0L, top + 1) ? x * kExactInf : rounded;
}

// The value of an integer dtype that is congruent to x.
Exact Wrapped(__int128 x, DType dtype) {
  const __int128 modulus = __int128{1} << (8 * SizeOf(dtype));
  const __int128 rest = (x % modulus + modulus) % modulus;
  return static_cast<Exact>(IsSignedInteger(dtype) && rest >= modulus / 2 ? rest - modulus : rest);
}

// What a register holds for an element. Integer registers are int64, so a large uint64 wraps.
Exact InRegister(const Array& array, int64_t i) {
  return array.dtype() == kUInt64 ? Wrapped(static_cast<__int128>(array[i]), kInt64) : array[i];
}

TEST_P(Conformance, ArithmeticInstructionsAreExact) {
  using Rule = double (*)(double, double);
  const std::pair<Opcode, Rule> rules[] = {
      {kNeg, [](double x, double) { return -x; }},
      {kAbs, [](double x, double) { return std::fabs(x); }},
      {kSqrt, [](double x, double) { return std::sqrt(x); }},
      {kAdd, [](double x, double y) { return x + y; }},
      {kSub, [](double x, double y) { return x - y; }},
      {kMul, [](double x, double y) { return x * y; }},
      {kDiv, [](double x, double y) { return x / y; }},
      {kChain, [](double x, double y) { return x != 0 ? x * y : 0; }},
      {kMinimum, [](double x, double y) { return std::isunordered(x, y) ? NAN : std::min(x, y); }},
      {kMaximum, [](double x, double y) { return std::isunordered(x, y) ? NAN : std::max(x, y); }},
      {kEqual, [](double x, double y) -> double { return x == y; }},
      {kLess, [](double x, double y) -> double { return x < y; }},
      {kLessEqual, [](double x, double y) -> double { return x <= y; }}};
  const std::vector<Array> pairs = Pairs(kFloat64, SpecialReals());
  for (const auto& rule : rules) {
    EXPECT_TRUE(AreExactly(Apply(*backend_, rule.first, pairs),
                           [&](int64_t i) {
                             return rule.second(static_cast<double>(pairs[0][i]),
                                                static_cast<double>(pairs[1][i]));
                           }))
        << "opcode " << static_cast<int>(rule.first);
  }
}

TEST_P(Conformance, IntegerInstructionsWrap) {
  using Wide = __int128;
  const std::pair<Opcode, Wide (*)(Wide, Wide)> rules[] = {
      {kIntegerAdd, [](Wide x, Wide y) { return x + y; }},
      {kIntegerSub, [](Wide x, Wide y) { return x - y; }},
      {kIntegerMul, [](Wide x, Wide y) { return x * y; }},
      {kIntegerEqual, [](Wide x, Wide y) -> Wide { return x == y; }},
      {kIntegerLess, [](Wide x, Wide y) -> Wide { return x < y; }}};
  const std::vector<Array> pairs = Pairs(kInt64, SpecialIntegers());
  for (const auto& rule : rules) {
    EXPECT_TRUE(AreExactly(Apply(*backend_, rule.first, pairs),
                           [&](int64_t i) {
                             return Wrapped(rule.second(static_cast<Wide>(pairs[0][i]),
                                                        static_cast<Wide>(pairs[1][i])),
                                            kInt64);
                           }))
        << "opcode " << static_cast<int>(rule.first);
  }
}

TEST_P(Conformance, SelectTakesAnyConditionAndKeepsAllBits) {
  const Array condition = Sprinkled(RandomArray(kInt64, {500}, 1), {0, 0, 1, INT64_MIN}, 2, 1);
  for (const DType dtype : {kInt64, kFloat64}) {
    const Values specials = dtype == kInt64 ? SpecialIntegers() : SpecialReals();
    const Array b = Sprinkled(RandomArray(dtype, {500}, 2), specials, 2, 2);
    const Array c = Sprinkled(RandomArray(dtype, {500}, 3), specials, 2, 3);
    EXPECT_TRUE(AreExactly(Apply(*backend_, kSelect, {condition, b, c}),
                           [&](int64_t i) { return condition[i] != 0 ? b[i] : c[i]; }));
  }
}

TEST_P(Conformance, ConversionsRoundOnceAndWrap) {
  // Ties, and values that only a second rounding would take for ties.
  const Array reals = Sprinkled(
      Sprinkled(RandomArray(kFloat64, {900}, 1), SpecialReals(), 3, 1),
      WithNegatives({1 + 0x1p-8, 1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-11, 1 + 0x1p-11 + 0x1p-40,
                     1 + 0x1p-24, 65519.99, 65520, 0x1p-25, 0x1.1p-25, 0x1p63, 3.4e38, 1e-45}),
      3, 2);
  const Array integers = Flat(kInt64, SpecialIntegers());
  const auto whole = [&](int64_t i) { return static_cast<__int128>(integers[i]); };
  for (const DType dtype : kAllDTypes) {
    if (IsFloat8(dtype)) continue;  // float8_test.cc has each of their ties.
    SCOPED_TRACE(DTypeName(dtype));
    const Array& from = IsFloat(dtype) ? reals : integers;
    const auto expected = [&](int64_t i) -> Exact {
      if (dtype == kBool) return from[i] != 0;
      return IsFloat(dtype) ? Rounded(from[i], dtype) : Wrapped(whole(i), dtype);
    };
    EXPECT_TRUE(AreExactly(Apply(*backend_, IsFloat(dtype) ? kRound : kWrap, {from}, dtype),
                           dtype == kUInt64 ? std::function([&](int64_t i) { return from[i]; })
                                            : std::function(expected)));
    const auto load = [&](FormulaWriter& f) { f.Load(BufferOf(from)); };
    EXPECT_TRUE(AreExactly(Map(*backend_, from.size(), load, dtype), expected));
    if (IsFloat(dtype)) continue;
    EXPECT_TRUE(AreExactly(Apply(*backend_, kToReal, {integers}, dtype), [&](int64_t i) {
      return Rounded(Wrapped(whole(i), dtype == kUInt64 ? kUInt64 : kInt64), kFloat64);
    }));
  }
  EXPECT_TRUE(AreExactly(Apply(*backend_, kToInteger, {reals}), [&](int64_t i) {
    if (std::isnan(reals[i])) return 0.0L;
    return std::clamp<Exact>(std::trunc(reals[i]), INT64_MIN, INT64_MAX) + 0;  // Never -0.
  }));
}

TEST_P(Conformance, UniformIsTheTopOfSplitMix64) {
  // The generator's well-known first outputs for this seed.
  const uint64_t outputs[] = {6457827717110365317U, 3203168211198807973U, 9817491932198370423U,
                              4593380528125082431U, 16408922859458223821U};
  for (const auto& format : {std::pair(kFloat16, 11), std::pair(kBFloat16, 8),
                             std::pair(kFloat32, 24), std::pair(kFloat64, 53)}) {
    const Values drawn = Map(*backend_, 5000, [&](FormulaWriter& f) {
      f.Apply(kUniform, {f.Position({{1000, 0}, {5, 1}})}, format.first, 1234567);
    });
    EXPECT_TRUE(AreExactly(drawn, [&](int64_t i) {
      return std::ldexp(static_cast<Exact>(outputs[i % 5] >> (64 - format.second)), -format.second);
    }));
  }
}

// In units of a double's last place. Infinite if a NaN, an infinity or the sign of a zero is wrong.
double UlpsOff(Exact actual, Exact exact) {
  const Exact rounded = Rounded(exact, kFloat64);
  if (exact == 0 || !std::isfinite(rounded)) return Same(actual, rounded) ? 0 : INFINITY;
  if (std::isnan(actual)) return INFINITY;
  return static_cast<double>(
      std::ldexp(std::fabs(actual - exact), 52 - std::max(std::ilogb(exact), -1022)));
}

// Every exponent, the ranges where results are ordinary, and the edges of those.
Array WholeRange() {
  std::mt19937_64 random(1);
  const auto fraction = [&] { return 0x1p-64L * random(); };
  Values values = SpecialReals();
  for (int exponent = -1074; exponent < 1024; ++exponent) {
    values.push_back(std::ldexp(1 + fraction(), exponent));
  }
  for (const Exact limit : {1, 4, 40, 760, 80'000}) {
    for (int i = 0; i < 1000; ++i) values.push_back(limit * fraction());
  }
  Values edges = {1,
                  0x1p-27,
                  18.714973875,
                  20,
                  std::log(Exact{DBL_MAX}),
                  710,
                  746,
                  39'000,
                  std::log(Exact{DBL_MIN}),
                  std::log(Exact{DBL_TRUE_MIN} / 2)};
  // The zeros of sin and cos. No small double is closer to one than that at 29 quarter turns.
  for (int turns = 1; turns < 30'000; turns += turns < 100 ? 1 : 87) {
    edges.push_back(turns * std::numbers::pi_v<Exact> / 2);
  }
  for (const Exact edge : edges) {
    const auto x = static_cast<double>(edge);
    values.insert(values.end(), {std::nextafter(x, 0), x, std::nextafter(x, 2 * x)});
  }
  return Flat(kFloat64, WithNegatives(values));
}

void ExpectWithin(double bound, const char* name, const Values& actual, const Array& x,
                  const std::function<Exact(int64_t)>& exact) {
  std::pair<double, int64_t> worst;
  for (int64_t i = 0; i < x.size(); ++i) worst = std::max(worst, {UlpsOff(actual[i], exact(i)), i});
  ::testing::Test::RecordProperty(name, std::to_string(worst.first));
  EXPECT_LE(worst.first, bound) << name << " of " << x[worst.second] << " is "
                                << actual[worst.second] << ", not " << exact(worst.second);
}

TEST_P(Conformance, FunctionsHoldOverTheirWholeRange) {
  const struct {
    const char* name;
    Opcode opcode;
    double ulps;
    Exact (*exact)(Exact);
  } functions[] = {{"exp", kExp, 2, expl},
                   {"log", kLog, 2, logl},
                   {"expm1", kExpm1, 4, expm1l},
                   {"log1p", kLog1p, 2, log1pl},
                   {"floor", kFloor, 0, floorl},
                   {"nearest", kNearest, 0, rintl},
                   {"sin", kSin, 4, sinl},
                   {"cos", kCos, 4, cosl},
                   {"tanh", kTanh, 4, tanhl},
                   {"sigmoid", kSigmoid, 4, [](Exact x) { return 1 / (1 + std::exp(-x)); }}};
  const Array x = WholeRange();
  for (const auto& function : functions) {
    const Values actual = Apply(*backend_, function.opcode, {x});
    ExpectWithin(function.ulps, function.name, actual, x,
                 [&](int64_t i) { return function.exact(x[i]); });
    if (function.opcode < kSin) continue;
    EXPECT_TRUE(std::ranges::none_of(actual, [](Exact y) { return std::fabs(y) > 1; }));
  }
  const Array exponents = Sprinkled(RandomArray(kFloat64, x.shape(), 1), {1, 2, 3, -2, 40}, 2, 1);
  for (const auto& xy : {Pairs(kFloat64, SpecialReals()), std::vector{x, exponents}}) {
    ExpectWithin(3, "pow", Apply(*backend_, kPow, xy), xy[0],
                 [&](int64_t i) { return std::pow(xy[0][i], xy[1][i]); });
  }
}

TEST_P(Conformance, FunctionsGiveFamiliarValuesExactly) {
  constexpr double kPi = std::numbers::pi;
  for (const auto& [opcode, x, y] :
       std::vector<std::tuple<Opcode, double, double>>{{kExp, 0, 1},
                                                       {kLog, 1, 0},
                                                       {kSin, kPi / 2, 1},
                                                       {kCos, 0, 1},
                                                       {kCos, kPi, -1},
                                                       {kTanh, 30, 1},
                                                       {kSigmoid, 0, 0.5},
                                                       {kSigmoid, 40, 1}}) {
    EXPECT_EQ(Apply(*backend_, opcode, {Flat(kFloat64, {x})}), Values{y}) << x;
  }
}

// Gradients find ties by computing a value again and comparing. So a function must give the same
// bits whatever shares its vector, and for a constant operand too.
TEST_P(Conformance, AnElementDoesNotDependOnItsNeighbours) {
  const Array x = RandomArray(kFloat64, {1000}, 1);
  const Array crowd = Sprinkled(x, SpecialReals(), 3, 1);
  for (const Opcode opcode : {kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTanh, kSigmoid, kPow}) {
    const Values alone = Apply(*backend_, opcode, {x});
    const Values crowded = Apply(*backend_, opcode, {crowd});
    EXPECT_TRUE(AreExactly(
        crowded, [&](int64_t i) { return Same(crowd[i], x[i]) ? alone[i] : crowded[i]; }));
    const Values repeated = Map(*backend_, 40, [&](FormulaWriter& f) {
      const uint8_t constant = f.Real(static_cast<double>(x[7]));
      f.Apply(opcode, {constant, constant});
    });
    EXPECT_TRUE(AreExactly(repeated, [&](int64_t) { return alone[7]; }));
  }
}

// The offsets that a walk visits, by counting.
std::vector<int64_t> Visit(const Runs& walk) {
  std::vector<int64_t> offsets = {0};
  for (const Run& run : walk) {
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < run.size; ++i) finer.push_back(offset + i * run.stride);
    }
    offsets = finer;
  }
  return offsets;
}

TEST_P(Conformance, LoadsFollowEveryKindOfWalk) {
  const std::vector<Runs> walks = {{},
                                   {{7, 1}},
                                   {{1024, 1}},
                                   {{8300, 1}},
                                   {{700, 0}},
                                   {{700, 3}},
                                   {{400, 0}, {3, 1}},
                                   {{400, 1}, {3, 0}},
                                   {{30, 0}, {49, 1}},
                                   {{60, 1}, {49, 0}},
                                   {{3, 0}, {1100, 1}},
                                   {{3, 1}, {1100, 0}},
                                   {{20, 70}, {64, 1}},
                                   {{49, 1}, {40, 49}},
                                   {{5, 14}, {3, 0}, {7, 2}, {6, 0}, {2, 1}}};
  for (size_t w = 0; w < walks.size(); ++w) {
    SCOPED_TRACE(w);
    const std::vector<int64_t> offsets = Visit(walks[w]);
    const int64_t elements = std::ssize(offsets);
    EXPECT_TRUE(
        AreExactly(Map(*backend_, elements, [&](FormulaWriter& f) { f.Position(walks[w]); }),
                   [&](int64_t i) { return offsets[i]; }));
    for (const DType dtype : kAllDTypes) {
      Array x = RandomArray(dtype, {std::ranges::max(offsets) + 1}, w);
      if (IsFloat(dtype)) x = Sprinkled(x, SpecialReals(), 9, w);
      const auto expected = [&](int64_t i) { return InRegister(x, offsets[i]); };
      const auto load = [&](FormulaWriter& f) { f.Load(BufferOf(x), walks[w]); };
      EXPECT_TRUE(AreExactly(Map(*backend_, elements, load), expected)) << x.Describe();
      if (w % 4 != 0) continue;
      const auto gather = [&](FormulaWriter& f) { f.Gather(BufferOf(x), f.Position(walks[w])); };
      EXPECT_TRUE(AreExactly(Map(*backend_, elements, gather), expected)) << x.Describe();
    }
  }
}

TEST_P(Conformance, AnyByteButZeroLoadsAsTrue) {
  const Array bytes(kUInt8, {256}, [](int64_t i) { return i; });
  InputBuffer flags = BufferOf(bytes);
  flags.dtype = kBool;
  EXPECT_TRUE(AreExactly(Map(*backend_, 256, [&](FormulaWriter& f) { f.Load(flags); }),
                         [](int64_t i) { return i != 0; }));
}

TEST_P(Conformance, ScalarsAndRowValuesMayStandForAnyOperand) {
  const Shape shape = {3, 1200};
  const Shape shapes[] = {{1, 1}, {3, 1}, shape};
  for (int choice = 0; choice < 54; ++choice) {
    const Array condition = RandomMask(shapes[choice % 3], 60, choice);
    const Array x = RandomArray(choice < 27 ? kFloat64 : kFloat32, shapes[choice / 3 % 3], 1);
    const Array y = RandomArray(kFloat32, shapes[choice / 9 % 3], 2);
    const Values actual = Map(*backend_, 3600, [&](FormulaWriter& f) {
      const auto load = [&](const Array& array) {
        return f.Load(BufferOf(array), BroadcastWalk(array.shape(), shape));
      };
      const uint8_t a = load(x);
      const uint8_t b = load(y);
      f.Apply(kSelect, {load(condition), f.Apply(kSub, {a, b}), f.Apply(kRound, {b}, kFloat32)});
    });
    EXPECT_TRUE(AreExactly(actual, [&](int64_t i) {
      const auto at = [i](const Array& array) {
        return static_cast<double>(array[i / (3600 / array.size())]);
      };
      return at(condition) != 0 ? at(x) - at(y) : at(y);
    })) << choice;
  }
}

TEST_P(Conformance, TheLongestFormulaMayUseManyRegistersOrFew) {
  const Array x = RandomArray(kFloat64, {1500}, 1);
  for (const bool reuses : {false, true}) {
    const Values actual = Map(*backend_, x.size(), [&](FormulaWriter& f) {
      uint8_t sum = f.Load(BufferOf(x));
      for (int k = 1; k < kMaxInstructions / 2; ++k) sum = f.Apply(kSub, {f.Real(k), sum});
      f.Apply(kMul, {sum, 0});
      if (!reuses) return;
      // Register 0 keeps x. The next three hold constants and sums in turn.
      for (Instruction& step : f.formula().code) {
        for (uint8_t* r : {&step.to, &step.a, &step.b}) *r = *r == 0 ? 0 : 1 + *r % 3;
      }
      f.formula().registers = 4;
    });
    EXPECT_TRUE(AreExactly(actual, [&](int64_t i) {
      auto sum = static_cast<double>(x[i]);
      for (int k = 1; k < kMaxInstructions / 2; ++k) sum = k - sum;
      return sum * static_cast<double>(x[i]);
    }));
  }
}

}  // namespace
}  // namespace tdreduce::testing
