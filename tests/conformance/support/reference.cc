#include "tests/conformance/support/reference.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>

namespace tdreduce::testing {
namespace {

constexpr Exact kInf = std::numeric_limits<Exact>::infinity();
constexpr Exact kNotANumber = std::numeric_limits<Exact>::quiet_NaN();

using Elements = std::span<const Exact>;

// Pairwise, so that the reference's own error stays far below float64's.
template <class Term>
Exact SumOf(Elements x, Term term) {
  if (x.size() > 8)
    return SumOf(x.first(x.size() / 2), term) + SumOf(x.subspan(x.size() / 2), term);
  Exact sum = 0;
  for (const Exact value : x) sum += term(value);
  return sum;
}

Expectation RealSum(Elements x, Exact divisor) {
  return {SumOf(x, [](Exact v) { return v; }) / divisor,
          kEpsilon * SumOf(x, [](Exact v) { return std::fabs(v); }) / divisor};
}

// A sum or product of integers, modulo 2^64.
Expectation Wrapping(Elements x, Op op, DType result) {
  uint64_t total = op == Op::kSum ? 0 : 1;
  for (const Exact value : x) {
    const auto bits = static_cast<uint64_t>(static_cast<__int128>(value));
    total = op == Op::kSum ? total + bits : total * bits;
  }
  return {result == DType::kUInt64 ? static_cast<Exact>(total) : static_cast<int64_t>(total)};
}

Expectation RealProduct(Elements x) {
  UnboundedProduct product;
  for (const Exact value : x) product.Multiply(value);
  return product.Result();
}

Expectation Variance(Elements x, Exact correction, bool root) {
  if (x.empty()) return {kNotANumber};
  const Exact mean = SumOf(x, [&](Exact v) { return v - x[0]; }) / x.size();
  const Exact squares = SumOf(x, [&](Exact v) { return (v - x[0] - mean) * (v - x[0] - mean); });
  const Exact variance = squares / std::max<Exact>(0, x.size() - correction);
  const Exact value = root ? std::sqrt(variance) : variance;
  return {value, 4 * kEpsilon * value};
}

// The position of the first NaN unless those are skipped, or else of the first extreme element; -1
// if there is none.
int64_t Position(Elements x, bool smallest, bool skip_nan) {
  int64_t best = -1;
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    if (std::isnan(x[i])) {
      if (!skip_nan) return i;
    } else if (best < 0 || (smallest ? x[i] < x[best] : x[i] > x[best])) {
      best = i;
    }
  }
  return best;
}

Expectation Norm(Elements x, Exact p) {
  if (p == 0) return {SumOf(x, [](Exact v) { return v != 0; })};
  if (std::ranges::any_of(x, [](Exact v) { return std::isnan(v); })) return {kNotANumber};
  if (std::isinf(p)) {
    Exact best = p > 0 ? 0 : kInf;
    for (const Exact v : x)
      best = p > 0 ? std::max(best, std::fabs(v)) : std::min(best, std::fabs(v));
    return {best};
  }
  const auto power = [p](Exact v) {
    v = std::fabs(v);
    return p == 1 ? v : p == 2 ? v * v : p == 3 ? v * v * v : p == -1 ? 1 / v : std::pow(v, p);
  };
  const Exact value = std::pow(SumOf(x, power), 1 / p);
  // Rounding 1 / p costs log(n) / p roundings.
  const Exact roundings = p == 1 || p == 2 ? 2 : 4 + (4 + std::log(x.size() + 1.0L)) / std::fabs(p);
  return {value, roundings * kEpsilon * value};
}

Expectation LogOfSumOfExp(Elements x) {
  if (x.empty()) return {-kInf};
  const Exact top = x[Position(x, false, false)];
  if (!std::isfinite(top)) return {top};
  const Expectation logarithm = LogOfRelativeSum(x, top);
  return {top + logarithm.value, std::min(logarithm.slack, kEpsilon * (4 + 2 * logarithm.value))};
}

struct Format {
  int digits;
  int min_exponent;
  int max_exponent;
};

Format FormatOf(DType dtype) {
  if (dtype == DType::kFloat16) return {11, -14, 15};
  if (dtype == DType::kBFloat16) return {8, -126, 127};
  return dtype == DType::kFloat32 ? Format{24, -126, 127} : Format{53, -1022, 1023};
}

bool IsClose(Exact actual, const Expectation& expected, DType dtype) {
  if (actual == expected.value) return true;
  if (std::isnan(expected.value)) return std::isnan(actual);
  if (!IsFloat(dtype) || std::isinf(expected.value)) return false;
  const Format format = FormatOf(dtype);
  const int exponent = std::max(std::ilogb(expected.value), format.min_exponent);
  const Exact tolerance = std::ldexp(1.0L, exponent - format.digits + 1) + expected.slack;
  if (!std::isinf(actual)) return std::fabs(actual - expected.value) <= tolerance;
  // An infinity is right if the expected value, within its tolerance, overflows the dtype.
  return (actual > 0) == (expected.value > 0) &&
         std::fabs(expected.value) + tolerance >= std::ldexp(1.0L, format.max_exponent + 1);
}

}  // namespace

void UnboundedProduct::Multiply(Exact factor) {
  ++factors_;
  fraction_ *= factor;
  if (!std::isfinite(fraction_)) return;
  int exponent = 0;
  fraction_ = std::frexp(fraction_, &exponent);
  exponent_ += exponent;
}

Expectation UnboundedProduct::Result() const {
  const Exact value = std::ldexp(fraction_, std::clamp<int64_t>(exponent_, -10'000, 10'000));
  return {value, 2 * kEpsilon * factors_ * std::fabs(value)};
}

Expectation LogOfRelativeSum(std::span<const Exact> elements, Exact top) {
  const auto term = [&](Exact v) { return v == top ? 0 : std::exp(v - top); };
  const Exact rest = SumOf(elements, term) + (std::ranges::count(elements, top) - 1);
  // Rounding x - top to float64 is an error of that many roundings in its term, and each addition
  // may add one. Terms that are subnormal in float64 may be lost.
  const Exact depth = rest > 0 ? std::fabs(std::log(rest)) : 0;
  const Exact count = elements.size();
  return {std::isfinite(top) ? std::log1p(rest) : kNotANumber,
          rest * kEpsilon * (8 + depth + count) + count * 0x1p-1021L};
}

void GroupAlong(const Array& array, const std::vector<int64_t>& dims, Groups& groups) {
  const Shape& shape = array.shape();
  std::vector<int64_t> cell_strides(shape.size());
  int64_t cells = 1;
  for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    if (std::ranges::count(dims, dim) > 0) continue;
    cell_strides[dim] = cells;
    cells *= shape[dim];
  }
  groups.resize(cells);
  for (int64_t i = 0, size = array.size(); i < size; ++i) {
    int64_t cell = 0;
    for (int64_t dim = std::ssize(shape) - 1, rest = i; dim >= 0; rest /= shape[dim--]) {
      cell += rest % shape[dim] * cell_strides[dim];
    }
    groups[cell].push_back(array[i]);
  }
}

Expectation ExpectHigherMoment(const Reduction& reduction, std::span<const Exact> elements,
                               std::span<const Exact> weights, DType result) {
  if (elements.empty()) return {kNotANumber};
  const Exact n = SumOf(weights, [](Exact w) { return w; });
  // Long double holds fourth powers of any float64, and distances from an element almost exactly.
  const Exact origin = elements[std::ranges::max_element(weights) - weights.begin()];
  Exact mean = 0;
  for (size_t i = 0; i < elements.size(); ++i) mean += weights[i] * (elements[i] - origin);
  mean /= n;
  Exact m2 = 0;
  Exact m3 = 0;
  Exact m4 = 0;
  Exact absolute_m3 = 0;
  for (size_t i = 0; i < elements.size(); ++i) {
    const Exact d = elements[i] - origin - mean;
    const Exact square = weights[i] / n * d * d;
    m2 += square;
    m3 += square * d;
    m4 += square * d * d;
    absolute_m3 += square * std::fabs(d);
  }
  if (!(m2 > 0)) return {kNotANumber};
  const Exact tolerance = result == DType::kFloat64 ? 0x1p-42L : 0x1p-32L;
  const bool corrects = !reduction.bias.value_or(true);
  if (reduction.op == Op::kSkew) {
    const Exact factor = corrects && n > 2 ? std::sqrt(n * (n - 1)) / (n - 2) : 1;
    const Exact divisor = m2 * std::sqrt(m2) / factor;
    return {m3 / divisor, tolerance * absolute_m3 / divisor};
  }
  Exact scaled = m4 / (m2 * m2);
  Exact normal = 3;
  if (corrects && n > 3) {
    scaled *= (n * n - 1) / ((n - 2) * (n - 3));
    normal *= (n - 1) * (n - 1) / ((n - 2) * (n - 3));
  }
  return {scaled - normal + (reduction.fisher.value_or(true) ? 0 : 3), tolerance * scaled};
}

Expectation Expect(const Reduction& reduction, std::span<const Exact> elements, DType result) {
  std::vector<Exact> x(elements.begin(), elements.end());
  if (reduction.skip_nan) std::erase_if(x, [](Exact v) { return std::isnan(v); });
  const Op op = reduction.op;
  const auto nonzero = [&] { return SumOf(x, [](Exact v) { return v != 0; }); };
  switch (op) {
    case Op::kSum:
      return IsFloat(result) ? RealSum(x, 1) : Wrapping(x, op, result);
    case Op::kMean:
      return RealSum(x, x.size());
    case Op::kVar:
    case Op::kStd:
      return Variance(x, reduction.correction.value_or(1), op == Op::kStd);
    case Op::kSkew:
    case Op::kKurtosis:
      return ExpectHigherMoment(reduction, x, std::vector<Exact>(x.size(), 1), result);
    case Op::kProd:
      return IsFloat(result) ? RealProduct(x) : Wrapping(x, op, result);
    case Op::kAmin:
    case Op::kAmax:
      return {x.empty() ? kNotANumber : x[Position(x, op == Op::kAmin, false)]};
    case Op::kArgmin:
    case Op::kArgmax:
      return {static_cast<Exact>(Position(elements, op == Op::kArgmin, reduction.skip_nan))};
    case Op::kFirst:
      return {x.empty() ? kNotANumber : x.front()};
    case Op::kLast:
      return {x.empty() ? kNotANumber : x.back()};
    case Op::kNorm:
      return Norm(x, reduction.p.value_or(2));
    case Op::kLogSumExp:
      return LogOfSumOfExp(x);
    case Op::kAll:
      return {static_cast<Exact>(nonzero() == x.size())};
    case Op::kAny:
      return {static_cast<Exact>(nonzero() > 0)};
    case Op::kCount:
      return {static_cast<Exact>(x.size())};
    case Op::kCountNonzero:
      return {nonzero()};
    case Op::kCountNonfinite:
      return {SumOf(x, [](Exact v) { return !std::isfinite(v); })};
    default:
      ADD_FAILURE() << OpName(op) << " is not mergeable";
      return {};
  }
}

Expectation ExpectOfCopies(const Reduction& reduction, const std::vector<Exact>& values,
                           const std::vector<Exact>* counts, DType dtype) {
  std::vector<Exact> copies;
  std::vector<Exact> positions;
  for (size_t i = 0; i < values.size(); ++i) {
    copies.insert(copies.end(), counts != nullptr ? static_cast<size_t>((*counts)[i]) : 1,
                  values[i]);
    positions.resize(copies.size(), i);
  }
  Expectation expected = Expect(reduction, copies, dtype);
  if ((reduction.op == Op::kArgmin || reduction.op == Op::kArgmax) && expected.value >= 0) {
    expected.value = positions[static_cast<size_t>(expected.value)];
  }
  const auto is_skipped = [&](Exact x) { return reduction.skip_nan && std::isnan(x); };
  if (reduction.fill_value && std::ranges::all_of(copies, is_skipped))
    return {*reduction.fill_value};
  return expected;
}

::testing::AssertionResult Matches(Exact actual, const Expectation& expected, DType dtype) {
  if (IsClose(actual, expected, dtype)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << (std::ostringstream() << std::setprecision(21) << "got " << DTypeName(dtype) << " "
                                  << actual << ", expected " << expected.value)
                .str();
}

}  // namespace tdreduce::testing
