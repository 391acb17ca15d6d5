// Steps whose inputs are formulas or temporaries. Each must give what it gives for a caller's
// tensors, which the other tests compare with the reference.
#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/plan/plan.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/formulas.h"
#include "tests/conformance/support/reference.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

using enum DType;

// Backends may cut the two programs differently, so float64 results may differ by roundings.
void ExpectSameResults(Backend& backend, const Program& program, const Program& plain) {
  const std::vector<Array> actual = RunProgram(backend, program).value();
  const std::vector<Array> expected = RunProgram(backend, plain).value();
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t k = 0; k < actual.size(); ++k) {
    for (int64_t i = 0; i < expected[k].size(); ++i) {
      const Exact value = expected[k][i];
      const Exact slack = std::isfinite(value) ? 1e-13L * std::fabs(value) : 0;
      ASSERT_TRUE(Matches(actual[k][i], {value, slack}, expected[k].dtype()))
          << " in element " << i << " of output " << k;
    }
  }
}

std::vector<Reduction> Over(const std::vector<int64_t>& dims, std::initializer_list<Op> ops,
                            bool skip_nan = false) {
  std::vector<Reduction> reductions;
  for (const Op op : ops) {
    reductions.push_back({.op = op,
                          .axes = dims.empty() ? Axes(Scope::kNone) : LeafDims{dims},
                          .skip_nan = skip_nan,
                          .name = OpName(op)});
  }
  return reductions;
}

// x * row - column, where `row` repeats along the first dim and `column` along all others.
class Expression {
 public:
  Expression(const Shape& shape, bool real, bool has_nan)
      : real_(real),
        x_(RandomArray(real ? kFloat32 : kInt32, shape, 1)),
        row_(RandomArray(real ? kFloat16 : kInt16, WithOnes(shape, 0, 1), 2)),
        column_(RandomArray(real ? kFloat64 : kInt64, WithOnes(shape, 1, shape.size()), 3)) {
    if (has_nan) x_ = Sprinkled(x_, {kExactNaN}, 7, 4);
    if (!real) column_ = Array(kInt64, column_.shape(), [](int64_t i) { return 0x1p60L + i; });
  }

  Array Stored() const {
    return {real_ ? kFloat64 : kInt64, x_.shape(), [&](int64_t i) -> Exact {
              const Exact product = x_[i] * row_[i % row_.size()];  // Exact in a double too.
              const Exact column = column_[i / row_.size()];
              if (!real_) return product - column;
              return static_cast<double>(product) - static_cast<double>(column);
            }};
  }

  // The program, with the formula in place of each use of `stored`.
  Program Replace(const Array& stored, Program program) const {
    FormulaWriter f(program, x_.size());
    for (const Array* array : {&x_, &row_, &column_}) {
      f.Load(BufferOf(*array), BroadcastWalk(array->shape(), x_.shape()));
    }
    const uint8_t product = f.Apply(real_ ? Opcode::kMul : Opcode::kIntegerMul, {0, 1});
    f.Apply(real_ ? Opcode::kSub : Opcode::kIntegerSub, {product, 2});
    const InputBuffer formula = f.AsInput();
    int replaced = 0;
    for (InputBuffer& input : program.inputs) {
      if (input.data != stored.tensor().data) continue;
      input = formula;
      ++replaced;
    }
    EXPECT_GT(replaced, 0);
    return program;
  }

 private:
  static Shape WithOnes(Shape shape, size_t begin, size_t end) {
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
    return shape;
  }

  bool real_;
  Array x_;
  Array row_;
  Array column_;
};

struct Traversal {
  Shape shape;
  std::vector<int64_t> dims;
};

// Long and short rows; wide, narrow and cut columns; and runs so short that they are gathered.
std::vector<Traversal> EveryTraversal() {
  return {{{1}, {0}},        {{2, 4500}, {0, 1}},  {{3, 4200}, {1}},     {{70, 49}, {1}},
          {{900, 5}, {1}},   {{1500, 3}, {0}},     {{40, 130}, {0}},     {{5, 1030}, {0}},
          {{5, 1130}, {0}},  {{6, 7, 40}, {0, 2}}, {{30, 7, 3}, {0, 2}}, {{4, 60, 5}, {1}},
          {{50, 3, 2}, {1}}, {{9, 11}, {}}};
}

TEST_P(Conformance, FormulasFeedReduceStepsInEveryPattern) {
  for (const auto& [shape, dims] : EveryTraversal()) {
    for (const bool real : {true, false}) {
      const Expression expression(shape, real, /*has_nan=*/false);
      const Array stored = expression.Stored();
      SCOPED_TRACE(stored.Describe());
      const auto reductions = real ? Over(dims, {Op::kSum, Op::kVar, Op::kArgmax, Op::kLogSumExp})
                                   : Over(dims, {Op::kSum, Op::kVar, Op::kAmin, Op::kAll});
      const Program plain = PlanReduce(stored.tensor(), reductions).value().program;
      ExpectSameResults(*backend_, expression.Replace(stored, plain), plain);
    }
  }
}

TEST_P(Conformance, FormulasTakeMasksAndWeightsAndSkipNaN) {
  for (const auto& [shape, dims] : EveryTraversal()) {
    const Expression expression(shape, /*real=*/true, /*has_nan=*/true);
    const Array stored = expression.Stored();
    SCOPED_TRACE(stored.Describe());
    const Array mask = RandomMask(shape, 70, 1);
    const Array weights(kFloat32, {shape.back()}, [](int64_t i) { return (i + 1) % 4; });
    const Program plain =
        PlanReduce(stored.tensor(), Over(dims, {Op::kMean, Op::kVar}, /*skip_nan=*/true),
                   {mask.tensor(), weights.tensor()})
            .value()
            .program;
    ExpectSameResults(*backend_, expression.Replace(stored, plain), plain);
  }
}

TEST_P(Conformance, ALongFormulaIsPooledWithATensor) {
  const Expression expression({300, 500}, /*real=*/true, /*has_nan=*/false);
  const Array leaves[] = {RandomArray(kFloat32, {77}, 1), expression.Stored()};
  const Reduction mean{.op = Op::kMean, .across_leaves = true};
  const Program plain = PlanReduce(DictOf(leaves), {&mean, 1}).value().program;
  ExpectSameResults(*backend_, expression.Replace(leaves[1], plain), plain);
}

// Rewrites a program into stages, as the planner of expressions might. Its inputs but for `kept`
// are copied to temporaries. Its steps write temporaries too, in space that held something else
// before, and a last stage copies those to the outputs. Floats are float64 on the way.
Program ThroughTemporaries(const Program& plain, const Array* kept) {
  const auto widened = [](DType dtype) { return IsFloat(dtype) ? kFloat64 : dtype; };
  const auto temporary = [](const OutputBuffer& output) {
    return InputBuffer{nullptr, output.dtype, output.elements, output.offset};
  };
  const auto copy = [](Stage& stage, const InputBuffer& input, DType dtype, int64_t& block_bytes) {
    FormulaWriter writer(stage, input.elements);
    writer.Load(input);
    writer.WriteTo(AddOutput(stage, dtype, input.elements, block_bytes));
    return stage.outputs.back();
  };

  Stage first;
  int64_t first_bytes = 0;
  Stage steps = plain;
  for (InputBuffer& input : steps.inputs) {
    if (kept != nullptr && input.data == kept->tensor().data) continue;
    input = temporary(copy(first, input, widened(input.dtype), first_bytes));
  }
  for (Routing& routing : steps.routings) routing.sorted = false;

  Program program;
  int64_t result_bytes = 0;
  steps.outputs.clear();
  for (const OutputBuffer& output : plain.outputs) {
    AddOutput(steps, widened(output.dtype), output.elements, result_bytes);
    copy(program, temporary(steps.outputs.back()), output.dtype, program.output_block_bytes);
  }

  Stage second;
  program.temporary_block_bytes = std::max(first_bytes, result_bytes);
  for (InputBuffer& input : steps.inputs) {
    if (input.temporary < 0) continue;
    input = temporary(copy(second, input, input.dtype, program.temporary_block_bytes));
  }
  program.earlier = {first, second, Stage(), steps};
  return program;
}

// Runs `plan(x)` with a float64 x as a temporary, and with narrower ones as the caller's.
void CheckThroughTemporaries(Backend& backend, const Shape& shape,
                             const std::function<absl::StatusOr<Plan>(const Array&)>& plan) {
  for (const DType dtype : {kFloat64, kFloat32, kBFloat16}) {
    const Array x = RandomArray(dtype, shape, 1);
    SCOPED_TRACE(x.Describe());
    const Program plain = plan(x).value().program;
    ExpectSameResults(backend, ThroughTemporaries(plain, dtype == kFloat64 ? nullptr : &x), plain);
  }
}

TEST_P(Conformance, ReduceSelectNormalizeAndScanStepsUseTemporaries) {
  const Array mask = RandomMask({40, 70}, 80, 1);
  const Array weights(kFloat32, {70}, [](int64_t i) { return i % 5; });
  for (const int64_t dim : {0, 1}) {
    const auto reductions = Over({dim}, {Op::kSum, Op::kStd, Op::kArgmin, Op::kAmax, Op::kMedian,
                                         Op::kLogSumExp, Op::kSoftmax, Op::kCumsum, Op::kCummax});
    for (const Weighting& weighting : {Weighting{}, Weighting{mask.tensor()}}) {
      CheckThroughTemporaries(*backend_, {40, 70}, [&](const Array& x) {
        return PlanReduce(x.tensor(), reductions, weighting);
      });
    }
    CheckThroughTemporaries(*backend_, {40, 70}, [&](const Array& x) {
      return PlanReduce(x.tensor(), Over({dim}, {Op::kMean, Op::kVar}),
                        {mask.tensor(), weights.tensor()});
    });
  }
}

TEST_P(Conformance, SegmentStepsUseTemporaries) {
  const std::vector<Reduction> reductions = {{.op = Op::kMean, .name = "mean"},
                                             {.op = Op::kAmax, .name = "amax"}};
  // Few rows, wide rows and many narrow ones. Segment 0 stays empty.
  for (const Shape& shape : {Shape{20, 2}, Shape{150, 40}, Shape{9000, 1}}) {
    const Array index(kInt32, {shape[0]}, [](int64_t i) { return 1 + i * i % 11; });
    const Array mask = RandomMask(shape, 80, 1);
    CheckThroughTemporaries(*backend_, shape, [&](const Array& x) {
      return PlanSegmentReduce(x.tensor(), {index.tensor(), 12}, reductions, {mask.tensor()});
    });
    const Array column(kInt64, {shape[0], 1}, index.values());
    for (const Op op : {Op::kSum, Op::kMean, Op::kAmin}) {
      std::optional<Array> self;
      CheckThroughTemporaries(*backend_, shape, [&](const Array& src) {
        self = RandomArray(src.dtype(), {12, shape[1]}, 2);
        return PlanScatterReduce(self->tensor(), src.tensor(),
                                 {0, column.tensor(), shape, op, op == Op::kMean});
      });
    }
  }
}

TEST_P(Conformance, TemporariesCountInTheWorkspace) {
  const Array x = RandomArray(kFloat64, {50'000}, 1);
  const Program program =
      ThroughTemporaries(PlanReduce(x.tensor(), Over({0}, {Op::kSum})).value().program, nullptr);
  const Workspace workspace = backend_->Prepare(program).value()->workspace();
  EXPECT_GE(workspace.host_bytes + workspace.device_bytes, 2 * x.tensor().bytes());
}

}  // namespace
}  // namespace tdreduce::testing
