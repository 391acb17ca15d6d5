#include "engine/graph/autodiff/step_gradients.h"

#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "engine/graph/autodiff/grouping.h"
#include "engine/graph/dataflow/folds.h"

namespace tdreduce::graph {
namespace {

using Member = Grouping::Member;

// The gradient rules. `y` is the step's result, and `g` the gradient by it.
class Rules {
 public:
  Rules(const TracedStep& step, Expr gradient, Tape& tape)
      : grouping_(step), p_(step.p), y(step.result), g(gradient), tape_(tape) {}

  void Sum() {
    ByInputs([&](const Member& m) { return Chain(m.of_cell(g), m.weight / m.weight_scale); });
    ByWeights([&](const Member& m) { return Chain(m.of_cell(g), m.x); });
  }

  void Mean() {
    const Expr count = grouping_.Count();
    const Expr share = Over(count);
    ByInputs([&](const Member& m) { return Chain(m.of_cell(share), m.weight); });
    if (!grouping_.weighted()) return;
    const auto deviation = DeviationFrom(y, count);
    ByWeights(
        [&](const Member& m) { return Chain(m.of_cell(share), deviation(m) * m.weight_scale); });
  }

  void Variance(bool root) {
    const Expr count = grouping_.Count();
    const auto deviation = DeviationFrom(grouping_.Mean(), count);
    Expr share =
        Select(Less(0, count), Chain(g, 1 / Maximum(count - grouping_.correction(), 0)), 0);
    if (root) share = Select(Equal(y, 0), 0, share);
    // For std, deviations are divided first, so that no square leaves the range.
    const auto relative = [&](const Member& m) {
      return root ? deviation(m) / m.of_cell(y) : 2 * deviation(m);
    };
    ByInputs([&](const Member& m) { return Chain(m.of_cell(share), m.weight * relative(m)); });
    ByWeights([&](const Member& m) {
      const Expr excess = root ? 0.5 * (relative(m) * deviation(m) - m.of_cell(y))
                               : deviation(m) * deviation(m) - m.of_cell(y);
      return Chain(m.of_cell(share), excess * m.weight_scale);
    });
  }

  // With r as in HigherMoments::Finalize, y is the biased skew times sqrt(1 - r) / (1 - 2r).
  void Skew() {
    const Expr skew = grouping_.Refold(Family::kHigherMoments, Finish::kSkew);
    const Expr r = BiasCorrection(2);
    ByScores(
        /*by_biased=*/Apply(Opcode::kSqrt, 1 - r) / (1 - 2 * r),
        /*by_log_count=*/-r * y * (2 / (1 - 2 * r) - 0.5 / (1 - r)),
        [&](const Member& m, Expr z) { return 3 * (z * (z - m.of_cell(skew)) - 1); },
        [&](const Member& m, Expr z) {
          return z * (z * z - 3) - m.of_cell(skew) * (1.5 * z * z - 0.5);
        });
  }

  void Kurtosis() {
    const Expr skew = grouping_.Refold(Family::kHigherMoments, Finish::kSkew);
    const Expr kurtosis = grouping_.Refold(Family::kHigherMoments, Finish::kKurtosis);
    const Expr r = BiasCorrection(3);
    const Expr divisor = (1 - 2 * r) * (1 - 3 * r);
    const Expr excess = (1 - r) * ((1 + r) * kurtosis - 3 * (1 - r)) / divisor;
    ByScores(
        /*by_biased=*/(1 - r * r) / divisor,
        /*by_log_count=*/r * (2 * r * kurtosis - 6 * (1 - r) + excess * (12 * r - 5)) / divisor,
        [&](const Member& m, Expr z) {
          return 4 * (z * (z * z - m.of_cell(kurtosis)) - m.of_cell(skew));
        },
        [&](const Member& m, Expr z) {
          return z * (z * z * z - 4 * m.of_cell(skew)) - m.of_cell(kurtosis) * (2 * z * z - 1);
        });
  }

  // An element's gradient is the product of the others in its cell. Zeros are counted and left out
  // of the product, so that nothing is divided by 0.
  void Prod() {
    const Expr zeros = grouping_.Sum([](const Member& m) { return ToReal(Equal(m.x, 0)); });
    const auto factor = [](const Member& m) { return Select(Equal(m.x, 0), 1, m.x); };
    const Expr rest = grouping_.Product(factor);
    // The product of all may leave the range where that of the others does not. Then logarithms
    // give it, to 12 digits.
    const auto logarithm = [&](const Member& m) { return Apply(Opcode::kLog, Abs(factor(m))); };
    const Expr logarithms = grouping_.Sum(logarithm);
    const Expr sign = grouping_.Product([&](const Member& m) { return Sign(factor(m)); });
    const Expr in_range =
        And(IsFinite(rest), LessEqual(std::numeric_limits<double>::min(), Abs(rest)));
    const Expr divides = Or(in_range, Not(IsFinite(logarithms)));
    const auto others = [&](const Member& m) {
      const Expr magnitude = Apply(Opcode::kExp, m.of_cell(logarithms) - logarithm(m));
      return Select(m.of_cell(divides), m.of_cell(rest) / m.x,
                    m.of_cell(sign) * Sign(m.x) * magnitude);
    };
    const Expr at_zero = Select(Equal(zeros, 1), Chain(g, rest), 0);
    const Expr elsewhere = Select(Equal(zeros, 0), g, 0);
    ByInputs([&](const Member& m) {
      return Select(Equal(m.x, 0), m.of_cell(at_zero), Chain(m.of_cell(elsewhere), others(m)));
    });
  }

  // Ties share evenly. A result of NaN gives NaN.
  void Extremum(bool of_magnitudes) {
    const auto wins = [&](const Member& m) {
      return ToReal(Equal(of_magnitudes ? Abs(m.x) : m.x, m.of_cell(y)));
    };
    const Expr share = Chain(g, 1 / grouping_.Sum(wins));
    ByInputs([&](const Member& m) {
      const Expr part = of_magnitudes ? wins(m) * Sign(m.x) : wins(m);
      return Select(IsNan(m.of_cell(y)), Chain(m.of_cell(g), m.of_cell(y)),
                    Chain(part, m.of_cell(share)));
    });
  }

  // first (direction -1) and last (1). The gradient goes to the element that counts and lies
  // farthest that way, in the order of the sources and then of their elements.
  void End(double direction) {
    const std::vector<Member>& members = grouping_.members();
    std::vector<double> starts = {0};
    for (const Member& m : members)
      starts.push_back(starts.back() + static_cast<double>(m.x.elements()));
    const auto order = [&](const Member& m) {
      const Expr within = ToReal(Position(m.x.flow(), {{m.x.elements(), 1}}));
      return direction * (within + starts[&m - members.data()]);
    };
    const Expr end = grouping_.Largest(order);
    ByInputs(
        [&](const Member& m) { return Select(Equal(order(m), m.of_cell(end)), m.of_cell(g), 0); });
  }

  void Norm() {
    const double p = p_;
    if (p == 0) return;
    if (std::isinf(p)) return Extremum(/*of_magnitudes=*/true);
    const Expr share = Select(Equal(y, 0), 0, g);
    ByInputs([&](const Member& m) {
      if (p == 1) return Chain(m.of_cell(g), Sign(m.x));
      if (p == 2) return Chain(m.of_cell(share), m.x / m.of_cell(y));
      return Chain(m.of_cell(share), Chain(Sign(m.x), Pow(Abs(m.x) / m.of_cell(y), p - 1)));
    });
  }

  // The gradient is exp(x - y), but a large y is rounded, so the terms are divided by their own
  // sum. Infinities share evenly, and a cell of nothing but -inf has no gradient.
  void LogSumExp() {
    const auto term = [&](const Member& m) {
      return Select(Equal(m.x, m.of_cell(y)), 1, Apply(Opcode::kExp, m.x - m.of_cell(y)));
    };
    const Expr share = Select(Equal(y, -std::numeric_limits<double>::infinity()), 0,
                              Chain(g, 1 / grouping_.Sum(term)));
    ByInputs([&](const Member& m) { return Chain(m.of_cell(share), term(m)); });
  }

  // Here and in LogSoftmax, `y` and `g` have the source's size.
  void Softmax() {
    const Expr expected = grouping_.Sum([&](const Member&) { return Chain(g, y); });
    const auto rough = [&](const Member& m) { return g - m.of_cell(expected); };
    // Where one element has all the probability but 1e-20, `expected` is rounded to its own `g`,
    // and its gradient would be 0. A second sum recovers what was rounded away.
    const Expr excess = grouping_.Sum([&](const Member& m) { return Chain(rough(m), y); });
    const Expr residual = Select(IsFinite(excess), excess, 0);
    ByInputs([&](const Member& m) { return Chain(rough(m) - m.of_cell(residual), y); });
  }

  // g - total * exp(y), which would cancel where exp(y) is rounded to 1. There a series gives
  // exp(y) - 1, and either way keeps 12 digits of it.
  void LogSoftmax() {
    const Expr total = grouping_.Sum([&](const Member&) { return g; });
    const Expr expm1 = y * (1 + y * (0.5 + y * (1.0 / 6)));
    ByInputs([&](const Member& m) {
      const Expr all = m.of_cell(total);
      return Select(Less(-0x1p-12, y), g - all - Chain(all, expm1),
                    g - Chain(all, Apply(Opcode::kExp, y)));
    });
  }

 private:
  // g / count, and 0 for an empty cell.
  Expr Over(Expr count) const { return Select(Less(0, count), g / count, 0); }

  // Gives each element's deviation from its cell's mean. A float64 mean near 1e15 is itself rounded
  // by as much as the deviations, so for float64 their own mean is taken off as well.
  std::function<Expr(const Member&)> DeviationFrom(Expr mean, Expr count) const {
    const auto rough = [mean](const Member& m) { return m.x - m.of_cell(mean); };
    if (!grouping_.precise()) return rough;
    const Expr excess = grouping_.Sum([&](const Member& m) { return m.weight * rough(m); }) / count;
    const Expr residual = Select(IsFinite(excess), excess, 0);
    return [rough, residual](const Member& m) { return rough(m) - m.of_cell(residual); };
  }

  // 1 / N where the bias is corrected, which takes more than `fewest` samples, and otherwise 0.
  Expr BiasCorrection(double fewest) const {
    const Expr count = grouping_.Count();
    const double unit = grouping_.correction();
    return Select(Less(fewest * unit, count), unit / count, 0);
  }

  // For a y that follows from the count and a biased moment of the scores z = (x - mean) / std,
  // given its derivatives by those. That moment changes by weight * slope(z) / (count * std) with
  // an element, and by influence(z) / count with its weight. Scores are in range at any scale.
  using OfScore = absl::FunctionRef<Expr(const Member&, Expr z)>;
  void ByScores(Expr by_biased, Expr by_log_count, OfScore slope, OfScore influence) {
    const Expr count = grouping_.Count();
    const auto deviation = DeviationFrom(grouping_.Mean(), count);
    const Expr spread = grouping_.Refold(Family::kMoments, Finish::kRoot);
    const auto score = [&](const Member& m) { return deviation(m) / m.of_cell(spread); };
    const Expr share = Over(count);
    ByInputs([&](const Member& m) {
      return Chain(m.of_cell(share * by_biased), m.weight * slope(m, score(m)) / m.of_cell(spread));
    });
    ByWeights([&](const Member& m) {
      const Expr change = m.of_cell(by_biased) * influence(m, score(m)) + m.of_cell(by_log_count);
      return Chain(m.of_cell(share), change * m.weight_scale);
    });
  }

  void ByInputs(Grouping::PerElement rule) {
    for (const Member& m : grouping_.members()) {
      if (!m.variable.active()) continue;
      const Expr gradient = Select(m.kept, rule(m), 0);
      const std::optional<Expr>& untouched = grouping_.untouched();
      const bool is_self = untouched && &m == &grouping_.members().back();
      tape_.Add(m.variable, is_self ? Select(*untouched, g, gradient) : gradient);
    }
  }

  // A weight of 0 gets a one-sided gradient, unless it hides an element that is not finite.
  void ByWeights(Grouping::PerElement rule) {
    for (const Member& m : grouping_.members()) {
      if (!m.weights || !m.weights->active()) continue;
      const Expr counts = Or(m.kept, And(m.present, IsFinite(m.x)));
      tape_.Add(*m.weights, SumOfRepeats(Select(counts, rule(m), 0), m.weight_walk));
    }
  }

  const Grouping grouping_;
  const double p_;
  const Expr y;  // NOLINT(readability-identifier-naming): as on paper.
  const Expr g;  // NOLINT(readability-identifier-naming)
  Tape& tape_;
};

using Rule = void (*)(Rules&);

// Null for an op that has no gradient.
Rule RuleFor(Op op) {
  // clang-format off
  switch (op) {
    case Op::kSum: return [](Rules& rules) { rules.Sum(); };
    case Op::kMean: return [](Rules& rules) { rules.Mean(); };
    case Op::kVar: return [](Rules& rules) { rules.Variance(/*root=*/false); };
    case Op::kStd: return [](Rules& rules) { rules.Variance(/*root=*/true); };
    case Op::kSkew: return [](Rules& rules) { rules.Skew(); };
    case Op::kKurtosis: return [](Rules& rules) { rules.Kurtosis(); };
    case Op::kProd: return [](Rules& rules) { rules.Prod(); };
    case Op::kAmin:
    case Op::kAmax: return [](Rules& rules) { rules.Extremum(/*of_magnitudes=*/false); };
    case Op::kNorm: return [](Rules& rules) { rules.Norm(); };
    case Op::kLogSumExp: return [](Rules& rules) { rules.LogSumExp(); };
    case Op::kSoftmax: return [](Rules& rules) { rules.Softmax(); };
    case Op::kLogSoftmax: return [](Rules& rules) { rules.LogSoftmax(); };
    case Op::kFirst: return [](Rules& rules) { rules.End(/*direction=*/-1); };
    case Op::kLast: return [](Rules& rules) { rules.End(/*direction=*/1); };

    // These do not change with small changes of the input.
    case Op::kArgmin: case Op::kArgmax: case Op::kAll: case Op::kAny:
    case Op::kCount: case Op::kCountNonzero: case Op::kCountNonfinite:
      return [](Rules&) {};

    case Op::kQuantile: case Op::kMedian: case Op::kCumsum: case Op::kCumprod:
    case Op::kCummin: case Op::kCummax: case Op::kCumargmin: case Op::kCumargmax:
    case Op::kHistogram: case Op::kHistogramBinEdges: case Op::kTopk: case Op::kArgtopk:
    case Op::kCov: case Op::kCorrcoef:
      return nullptr;
  }
  // clang-format on
  Unreachable();
}

}  // namespace

bool HasGradient(Op op) { return RuleFor(op) != nullptr; }

void DifferentiateStep(const TracedStep& step, Expr g, Tape& tape) {
  Rules rules(step, g, tape);
  RuleFor(step.op)(rules);
}

}  // namespace tdreduce::graph
