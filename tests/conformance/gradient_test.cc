// Every gradient rule against finite differences of the same expression.
#include <cmath>
#include <functional>
#include <random>

#include "tests/conformance/suite.h"
#include "tests/conformance/support/graphs.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

using enum Function;
using Name = GraphWriter::Name;
using Names = std::vector<Name>;
using Write = std::function<Name(GraphWriter&, const Names&)>;

// Random values from `low` to `low` + 1.5. They have no ties, where a derivative would not exist.
Array Smooth(const Shape& shape, uint64_t seed, double low = 0.5) {
  std::mt19937_64 random(seed);
  return {DType::kFloat64, shape, [&](int64_t) { return low + 1.5L * 0x1p-64L * random(); }};
}

// Compares each input's gradient, along a random direction, with a central difference. The
// cotangent is random too, so that a gradient in the wrong place shows.
void CheckGradient(Backend& backend, const std::vector<Array>& inputs, const Write& write) {
  const auto run = [&](const std::vector<Array>& arrays, bool differentiate) {
    GraphWriter w;
    Names names;
    for (const Array& array : arrays) names.push_back(w.Input(array));
    const Name y = write(w, names);
    const Name cotangent = w.Add(nodes::Constructor{.fill = Fill::kRandn, .like = y});
    if (differentiate) return w.Run(backend, {}, Backward{y, names, cotangent});
    return w.Run(backend, {w.Add(nodes::Reduce{w.Call(kMul, {y, cotangent}),
                                               {.op = Op::kSum, .across_leaves = true}})});
  };
  const auto gradients = run(inputs, true);
  ASSERT_TRUE(gradients.ok()) << gradients.status();
  for (size_t k = 0; k < inputs.size(); ++k) {
    constexpr Exact kStep = 1e-6;
    const Array direction = Smooth(inputs[k].shape(), 99, -0.75);
    const auto moved = [&](Exact step) {
      std::vector<Array> arrays = inputs;
      arrays[k] = Array(DType::kFloat64, direction.shape(),
                        [&](int64_t i) { return inputs[k][i] + step * direction[i]; });
      return run(arrays, false).value().front()[0];
    };
    Exact slope = 0;
    for (int64_t i = 0; i < direction.size(); ++i) slope += (*gradients)[k][i] * direction[i];
    const Exact difference = (moved(kStep) - moved(-kStep)) / (2 * kStep);
    EXPECT_GT(std::abs(difference), 1e-5) << "input " << k << " has no effect";
    EXPECT_NEAR(slope, difference, 1e-7 * (1 + std::abs(difference))) << "input " << k;
  }
}

Array Mask(const Shape& shape) {
  return {DType::kBool, shape, [](int64_t i) { return i % 5 != 1; }};
}

Array Index(const Shape& shape, int64_t bound) {
  return {DType::kInt32, shape, [=](int64_t i) { return (i * i + i / 3) % bound; }};
}

std::vector<Reduction> Differentiable() {
  std::vector<Reduction> reductions;
  for (const Op op : {Op::kSum, Op::kMean, Op::kVar, Op::kSkew, Op::kKurtosis, Op::kProd, Op::kAmin,
                      Op::kAmax, Op::kLogSumExp}) {
    reductions.push_back({op});
  }
  reductions.push_back({.op = Op::kStd, .correction = 0.5});
  reductions.push_back({.op = Op::kSkew, .bias = false});
  reductions.push_back({.op = Op::kKurtosis, .bias = false, .fisher = false});
  for (const double p : {1.0, 2.0, 3.0, 0.5, -1.0, double{INFINITY}, -double{INFINITY}}) {
    reductions.push_back({.op = Op::kNorm, .p = p});
  }
  return reductions;
}

std::string Describe(const Reduction& reduction) {
  return absl::StrCat(OpName(reduction.op), " ", reduction.p.value_or(2));
}

TEST_P(Conformance, GradientsOfFunctions) {
  const auto check = [&](Function function, const std::vector<Array>& inputs) {
    SCOPED_TRACE(FunctionName(function));
    CheckGradient(*backend_, inputs, [&](GraphWriter& w, const Names& x) {
      return w.Call(function, {x.begin(), x.end()});
    });
  };
  for (const Function function :
       {kNeg, kAbs, kSquare, kRelu, kExp, kSin, kCos, kTanh, kSigmoid, kExpm1, kLog1p}) {
    check(function, {Smooth({3, 4}, 1, -0.75)});
  }
  for (const Function function : {kSqrt, kLog}) check(function, {Smooth({3, 4}, 1)});
  for (const Function function : {kAdd, kSub, kMul, kDiv, kPow, kMinimum, kMaximum}) {
    check(function, {Smooth({3, 1, 4}, 1), Smooth({2, 1}, 2)});
  }
  check(kClamp, {Smooth({5, 8}, 1), Smooth({8}, 2, 0.2), Smooth({5, 1}, 3, 0.8)});
  const std::vector<Array> pair = {Smooth({3, 4}, 1), Smooth({4}, 2)};
  CheckGradient(*backend_, pair, [](GraphWriter& w, const Names& x) {
    return w.Call(kWhere, {w.Input(Mask({3, 1})), x[0], x[1]});
  });
  CheckGradient(*backend_, pair, [](GraphWriter& w, const Names& x) {
    return w.Call(kNansTo, {w.Call(kSqrt, {w.Call(kSub, {x[0], 1.2})}), x[1]});
  });
  CheckGradient(*backend_, pair, [](GraphWriter& w, const Names& x) {
    return w.Call(kValueMask, {x[0], w.Call(kWhere, {w.Input(Mask({3, 1})), 0.0, x[1]}), x[1]});
  });
}

TEST_P(Conformance, GradientsOfReductions) {
  std::vector<Reduction> reductions = Differentiable();
  reductions.insert(reductions.end(), {{Op::kSoftmax}, {Op::kLogSoftmax}});
  for (Reduction reduction : reductions) {
    SCOPED_TRACE(Describe(reduction));
    reduction.axes = LeafDims{{0, 2}};
    CheckGradient(*backend_, {Smooth({2, 3, 4}, 1, -0.75)}, [&](GraphWriter& w, const Names& x) {
      return w.Add(nodes::Reduce{x[0], reduction});
    });
    // Masked, with NaN skipped, and pooled where the op allows it.
    reduction.axes = LeafDims{{0}};
    reduction.skip_nan = true;
    reduction.across_leaves = !KeepsShape(reduction.op);
    CheckGradient(*backend_, {Smooth({7, 2}, 2)}, [&](GraphWriter& w, const Names& x) {
      const Name holed = w.Call(kSqrt, {w.Call(kSub, {x[0], 0.8})});
      const Name dict = w.Add(nodes::MakeDict{{"a", "b"}, {holed, w.Call(kLog, {x[0]})}});
      const Name y = w.Add(nodes::Reduce{dict, reduction, w.Input(Mask({7, 1}))});
      return w.Call(kClamp, {y, -100.0, {}});  // log_softmax is -inf where it is masked.
    });
  }
}

TEST_P(Conformance, GradientsByWeights) {
  for (const Op op : kAllOps) {
    if (!TakesWeights(op) || InfoOf(op).kind != OpInfo::kMergeable) continue;
    SCOPED_TRACE(OpName(op));
    const std::vector<Array> inputs = {Smooth({9, 2}, 1), Smooth({9, 1}, 2, 1)};
    Reduction of_segments{.op = op, .fill_value = 0};
    if (Takes(op, OpInfo::kCorrection)) of_segments.correction = 1;
    Reduction of_rows = of_segments;
    of_rows.axes = LeafDims{{0}};
    CheckGradient(*backend_, inputs, [&](GraphWriter& w, const Names& x) {
      return w.Add(nodes::Reduce{x[0], of_rows, w.Input(Mask({9, 2})), x[1]});
    });
    CheckGradient(*backend_, inputs, [&](GraphWriter& w, const Names& x) {
      return w.Add(nodes::SegmentReduce{
          x[0], of_segments, {}, w.Call(kExp, {x[1]}), w.Input(Index({9}, 3)), /*num_segments=*/4});
    });
  }
}

// With bias = false the engine takes only whole weights, which cannot be moved by a small step. So
// the differences are those of the reference.
TEST_P(Conformance, GradientsByWeightsWithACorrectionOfBias) {
  const Array x = Smooth({6}, 1);
  const Array weights(DType::kFloat64, {6}, {300, 100, 250, 400, 120, 330});
  for (const Op op : {Op::kSkew, Op::kKurtosis}) {
    const Reduction reduction{.op = op, .bias = false};
    GraphWriter w;
    const Name by = w.Input(weights);
    const Name y = w.Add(nodes::Reduce{w.Input(x), reduction, {}, by});
    const Array gradient = w.Run(*backend_, {}, Backward{y, {by}}).value().front();
    for (int64_t i = 0; i < x.size(); ++i) {
      const auto moved = [&](Exact step) {
        std::vector<Exact> changed = weights.values();
        changed[i] += step;
        return ExpectHigherMoment(reduction, x.values(), changed, DType::kFloat64).value;
      };
      EXPECT_NEAR(gradient[i], (moved(1e-3L) - moved(-1e-3L)) / 2e-3L, 1e-12) << OpName(op);
    }
  }
}

TEST_P(Conformance, GradientsOfSegments) {
  for (Reduction reduction : Differentiable()) {
    SCOPED_TRACE(Describe(reduction));
    reduction.fill_value = 0;
    if (reduction.op == Op::kVar) reduction.correction = 0;
    CheckGradient(*backend_, {Smooth({2, 11, 2}, 1, -0.75)}, [&](GraphWriter& w, const Names& x) {
      return w.Add(nodes::SegmentReduce{
          x[0], reduction, w.Input(Mask({11, 1})), {}, w.Input(Index({11}, 3)), 4, LeafDims{{1}}});
    });
  }
}

TEST_P(Conformance, GradientsOfScatterAndGather) {
  for (const Op op : {Op::kSum, Op::kMean, Op::kProd, Op::kAmin, Op::kAmax}) {
    for (const bool exclude_self : {false, true}) {
      SCOPED_TRACE(absl::StrCat(OpName(op), " ", exclude_self));
      // One src is as large as the index, and the other larger on every dim.
      const Shape src = exclude_self ? Shape{3, 6, 2} : Shape{2, 5, 1};
      CheckGradient(*backend_, {Smooth({3, 4, 2}, 1), Smooth(src, 2)},
                    [&](GraphWriter& w, const Names& x) {
                      return w.Add(nodes::ScatterReduce{
                          x[0], op, 1, w.Input(Index({2, 5, 1}, 3)), {}, x[1], exclude_self});
                    });
    }
  }
  for (const Shape& index : {Shape{2, 6, 2}, Shape{3, 5}, Shape{1, 1, 1}, Shape{3, 1, 2},
                             Shape{3, 1}, Shape{2, 1, 2}, Shape{3, 1, 1}}) {
    CheckGradient(*backend_, {Smooth({3, 4, 2}, 1)}, [&](GraphWriter& w, const Names& x) {
      return w.Add(nodes::Gather{x[0], 1, w.Input(Index(index, 4))});
    });
  }
}

TEST_P(Conformance, TransposeMovesElementsAndGradients) {
  const Array x(DType::kInt32, {2, 3, 4}, [](int64_t i) { return i; });
  GraphWriter w;
  const auto moved = w.Run(*backend_, {w.Add(nodes::Transpose{w.Input(x), {-1}, {0}})}).value();
  for (int64_t i = 0; i < x.size(); ++i) EXPECT_EQ(moved.front()[i], i % 6 * 4 + i / 6);

  // The gradient must undo this rotation of the dims. With equal sizes, one that rotated the wrong
  // way would still have the right shape.
  for (const Shape& shape : {Shape{3, 3, 3}, Shape{2, 5, 4}}) {
    CheckGradient(*backend_, {Smooth(shape, 1)}, [](GraphWriter& graph, const Names& inputs) {
      return graph.Add(nodes::Transpose{graph.Call(kSin, {inputs[0]}), {0}, {2}});
    });
  }
}

TEST_P(Conformance, GradientsOfLongAndSharedChains) {
  CheckGradient(*backend_, {Smooth({4, 3}, 1), Smooth({3}, 2)}, [](GraphWriter& w, const Names& x) {
    Name y = x[0];
    for (int i = 0; i < 150; ++i) {
      y = w.Call(kAdd, {y, w.Call(kMul, {w.Call(kSin, {w.Call(kMul, {y, x[1]})}), 0.01})});
      if (i % 70 == 69) y = w.Call(kSub, {y, w.Reduce(Op::kMean, y, {1}, true)});
    }
    return w.Add(nodes::Unsqueeze{w.Add(nodes::Reshape{y, {2, -1}}), 1});
  });
}

}  // namespace
}  // namespace tdreduce::testing
