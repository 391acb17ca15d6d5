#include "engine/self_test.h"

#include <cmath>
#include <vector>

#include "engine/graph/evaluate.h"
#include "engine/plan/plan.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce {
namespace {

absl::StatusOr<HostPool::Buffer> Execute(Backend& backend, const Program& program, HostPool& pool) {
  TDREDUCE_ASSIGN_OR_RETURN(const auto executable, backend.Prepare(program));
  TDREDUCE_ASSIGN_OR_RETURN(const auto workspace,
                            pool.Allocate(executable->workspace().host_bytes));
  TDREDUCE_ASSIGN_OR_RETURN(auto output, pool.Allocate(program.output_block_bytes));
  TDREDUCE_RETURN_IF_ERROR(
      executable->Run(workspace.data(), output.data(), Cancellation()).status());
  return output;
}

std::vector<Reduction> Questions() {
  std::vector<Reduction> reductions;
  for (const Op op : {Op::kSum, Op::kVar, Op::kArgmax, Op::kLogSumExp, Op::kMedian, Op::kSoftmax}) {
    const std::string name = OpName(op);
    reductions.push_back({.op = op, .name = name + " of all"});
    reductions.push_back({.op = op, .axes = Dims{{0}}, .name = name + " of columns"});
    reductions.push_back({.op = op, .axes = Dims{{1}}, .name = name + " of rows"});
  }
  reductions.push_back({.op = Op::kCumsum, .axes = Dims{{1}}});
  return reductions;
}

// Has temporaries, a broadcast, a formula that is reduced and one that is written.
Graph Expression(const Value& input) {
  using nodes::Elementwise;
  return {.inputs = {{"x", input}},
          .nodes = {{"center", nodes::Reduce{"x", {.op = Op::kMean, .axes = Dims{{0}}}}},
                    {"deviation", Elementwise{Function::kSub, {"x", "center"}}},
                    {"exponential", Elementwise{Function::kExp, {"deviation"}}},
                    {"sum of an expression", nodes::Reduce{"exponential", {.op = Op::kSum}}},
                    {"quotient", Elementwise{Function::kDiv, {"x", "sum of an expression"}}}},
          .outputs = {"sum of an expression", "quotient"}};
}

absl::Status Compare(Backend& tested, Backend& trusted, const absl::StatusOr<Plan>& planned) {
  TDREDUCE_RETURN_IF_ERROR(planned.status());
  const Plan& plan = *planned;
  HostPool pool(0);
  TDREDUCE_ASSIGN_OR_RETURN(const auto expected, Execute(trusted, plan.program, pool));
  TDREDUCE_ASSIGN_OR_RETURN(const auto actual, Execute(tested, plan.program, pool));

  for (size_t result = 0; result < plan.results.size(); ++result) {
    const OutputBuffer& output = plan.program.outputs[result];
    for (int64_t i = 0; i < output.elements; ++i) {
      const auto want = LoadElement<double>(output.dtype, expected.data() + output.offset, i);
      const auto got = LoadElement<double>(output.dtype, actual.data() + output.offset, i);
      if (std::fabs(got - want) <= 0x1p-22 * std::fabs(want)) continue;
      return absl::InternalError(absl::StrCat("element ", i, " of the ", plan.results[result].name,
                                              " is ", got, ", but the CPU gives ", want));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SelfTest(Backend& tested, Backend& trusted) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kColumns = 131;
  std::vector<float> values(kRows * kColumns);
  for (size_t i = 0; i < values.size(); ++i) values[i] = 3 + std::sin(static_cast<float>(i));
  // Serves as a segment index, and as a mask that leaves out every fifth row.
  std::vector<uint8_t> labels(kRows);
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = i % 5;
  const Value input = Tensor{DType::kFloat32, {kRows, kColumns}, values.data()};
  const Segments segments{{DType::kUInt8, {kRows}, labels.data()}};
  const Weighting masked{Tensor{DType::kBool, {kRows, 1}, labels.data()}};
  const Reduction segment_mean{.op = Op::kMean, .name = "mean of segments"};
  const Reduction masked_mean{.op = Op::kMean, .name = "mean under a mask"};

  TDREDUCE_RETURN_IF_ERROR(Compare(tested, trusted, PlanReduce(input, Questions())));
  TDREDUCE_RETURN_IF_ERROR(Compare(tested, trusted, PlanReduce(input, {&masked_mean, 1}, masked)));
  TDREDUCE_RETURN_IF_ERROR(Compare(tested, trusted, PlanEvaluate(Expression(input))));
  return Compare(tested, trusted, PlanSegmentReduce(input, segments, {&segment_mean, 1}));
}

}  // namespace tdreduce
