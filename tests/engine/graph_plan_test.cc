// What the planner of expressions makes of shapes, keys and bad input, and what it stores.
#include <map>
#include <random>

#include "engine/graph/schedule/temporaries.h"
#include "engine/tensor/limits.h"
#include "gmock/gmock.h"
#include "tests/conformance/support/graphs.h"
#include "tests/engine/plan_text.h"

namespace tdreduce::testing {
namespace {

using enum Function;
using Name = GraphWriter::Name;

constexpr int64_t kMillion = 1 << 20;

absl::StatusOr<Plan> PlanLast(GraphWriter& w) {
  w.graph.outputs = {w.graph.nodes.back().name};
  return PlanEvaluate(w.graph);
}

// One node over the inputs "in0", "in1" and so on.
std::string Traced(const std::vector<Value>& inputs, const decltype(Node::kind)& kind) {
  GraphWriter w;
  for (const Value& input : inputs) w.Input(input);
  w.Add(kind);
  return Text(PlanLast(w));
}

std::string Added(const Value& a, const Value& b) {
  return Traced({a, b}, nodes::Elementwise{kAdd, {"in0", "in1"}});
}

TEST(GraphPlan, BroadcastsTensorsAndDicts) {
  EXPECT_EQ(Added(F32({3, 1, 0}), F32({2, 1})), "[3, 2, 0]");
  const Value td = Dict({4}, {{"a", F32({4, 2})}, {"n", Dict({4}, {{"b", F32({4})}})}}, {"t"});
  const char* const same = "[4]<t>{a:[4, 2] n:[4]{b:[4]}}";
  EXPECT_EQ(Added(td, F32({4})), same);
  EXPECT_EQ(Added(Dict({}, {{"n", Dict({}, {{"b", F32({})}})}, {"a", F32({2})}}), td), same);
  EXPECT_EQ(Added(Dict({4}, {{"a", F32({4})}, {"n", Dict({4}, {{"b", F32({4})}})}}, {"t"}), td),
            same);
  EXPECT_EQ(Added(Dict({1}, {{"a", F32({1, 2})}}, {"t"}), F32({5})), "[5]<t>{a:[5, 2]}");
  EXPECT_EQ(Traced({td}, nodes::Reshape{"in0", {-1}}), "[]{a:[8] n:[4]{b:[4]}}");
  EXPECT_EQ(Traced({td}, nodes::GetItem{"in0", {"n"}}), "[4]{b:[4]}");
  EXPECT_EQ(Traced({td, Tensor{DType::kInt8, {7}}}, nodes::Gather{"in0", 0, "in1"}),
            "[7]{a:[7, 2] n:[7]{b:[7]}}");
}

TEST(GraphPlan, PromotesAsDocumented) {
  const auto with = [](DType dtype, Function function, const nodes::Operand& scalar) {
    return Traced({Tensor{dtype, {}}}, nodes::Elementwise{function, {"in0", scalar}});
  };
  EXPECT_EQ(with(DType::kFloat16, kMul, 0.5), "float16[]");
  EXPECT_EQ(with(DType::kUInt8, kMul, int64_t{2}), "uint8[]");
  EXPECT_EQ(with(DType::kUInt8, kMul, 0.5), "float64[]");
  EXPECT_EQ(with(DType::kBool, kAdd, int64_t{2}), "int64[]");
  EXPECT_EQ(with(DType::kInt32, kDiv, int64_t{2}), "float64[]");
  EXPECT_EQ(with(DType::kFloat32, kLt, true), "bool[]");
  EXPECT_EQ(with(DType::kUInt8, kLt, int64_t{300}), "bool[]");
  EXPECT_THAT(with(DType::kUInt8, kMaximum, int64_t{300}), IsInvalid("300 does not fit uint8"));
  EXPECT_THAT(with(DType::kUInt64, kLt, int64_t{-1}), IsInvalid("-1 does not fit uint64"));
  EXPECT_EQ(Added(Tensor{DType::kInt64, {2}}, F32({})), "[2]");
}

TEST(GraphPlan, ErrorsNameTheNode) {
  const Value x = F32({2, 3});
  const auto call = [&](Function function, std::vector<nodes::Operand> operands) {
    return Traced({x}, nodes::Elementwise{function, std::move(operands)});
  };
  EXPECT_THAT(call(kNeg, {"n0"}),
              IsInvalid(R"(node "n0": the first operand "n0" is not the name)"));
  EXPECT_THAT(call(kAdd, {"in0"}), IsInvalid("add takes 2 operands, not 1"));
  EXPECT_THAT(call(kClamp, {"in0", {}, {}}), IsInvalid("the third operand of clamp is empty"));
  EXPECT_THAT(call(kWhere, {"in0", 1.0, 2.0}),
              IsInvalid("the condition is float32; expected bool"));
  EXPECT_THAT(Added(Dict({}, {{"a", x}}), F32({2})),
              IsInvalid(R"(node "n0": key "a": the shapes [2, 3] and [2] do not broadcast)"));
  EXPECT_THAT(Added(Dict({}, {{"a", x}}), Dict({}, {{"a", x}, {"b", x}})),
              IsInvalid(R"(key "b" is in the second operand but not in the first)"));
  EXPECT_THAT(Added(F32({1 << 26, 1}), F32({1 << 26})),
              IsTooLarge(R"(node "n0": its value of shape [67108864, 67108864] has)"));
  EXPECT_THAT(Traced({}, nodes::Constructor{Fill::kOnes, {1LL << 51}}), IsTooLarge(R"(node "n0")"));
  EXPECT_THAT(Traced({}, nodes::Constructor{Fill::kRand, {2}, {}, DType::kInt8}),
              IsInvalid("int8"));
  EXPECT_THAT(Traced({}, nodes::Constructor{Fill::kFull, {2}, {}, DType::kInt8, 300}),
              IsInvalid("300 does not fit int8"));
  EXPECT_THAT(Traced({x}, nodes::Reshape{"in0", {4, -1}}),
              IsInvalid("[2, 3] cannot become [4, -1]"));
  EXPECT_THAT(Traced({x}, nodes::MakeDict{{"k", "k"}, {"in0", "in0"}}), IsInvalid("duplicate key"));
  EXPECT_THAT(Traced({x, Tensor{DType::kInt8, {3, 1}}}, nodes::Gather{"in0", 1, "in1"}),
              IsInvalid("is larger on dim 0 than the input of shape [2, 3]"));
  const int8_t three = 3;
  EXPECT_THAT(Traced({x, Tensor{DType::kInt8, {1}, &three}}, nodes::Gather{"in0", 0, "in1"}),
              IsInvalid(R"(node "n0": the index at [0, 0] is 3; expected less than 2)"));
  EXPECT_THAT(Traced({x, x}, nodes::Gather{"in0", 1, "in1"}), IsInvalid("expected an integer"));

  GraphWriter w;
  w.Call(kNeg, {w.Input(x)});
  w.graph.nodes.front().name = "in0";
  EXPECT_THAT(Text(PlanLast(w)),
              IsInvalid(R"(node "in0": an input or an earlier node has the same)"));
}

TEST(GraphPlan, RefusesGradientsThatDoNotExist) {
  GraphWriter w;
  const Name x = w.Input(F32({3}));
  const Name counts = w.Input(Tensor{DType::kInt32, {3}});
  const Name median = w.Reduce(Op::kMedian, x);
  const Name detached = w.Reduce(Op::kSum, w.Call(kMul, {x, w.Call(kDetach, {median})}));
  const auto plan = [&](const Backward& backward) {
    w.graph.backward = backward;
    return Text(PlanEvaluate(w.graph));
  };
  EXPECT_EQ(plan({detached, {x}}), "[3]");
  EXPECT_THAT(plan({median, {x}}), IsInvalid(R"(node "n0": median has no gradient)"));
  EXPECT_THAT(plan({x, {x}}), IsInvalid("of shape [3], not a scalar, so it needs a cotangent"));
  EXPECT_THAT(plan({x, {x}, median}), IsInvalid("the cotangent has the shape []"));
  EXPECT_THAT(plan({detached, {counts}}), IsInvalid("no gradient by a tensor of int32"));
  EXPECT_THAT(plan({detached, {median}}), IsInvalid(R"("n0" is not the name of an input)"));
}

TEST(GraphPlan, TheGradientOfPickingLabelsIsAFormula) {
  const auto segment_steps = [](int64_t picks) {
    GraphWriter w;
    const Name x = w.Input(F32({50, 10}));
    const Name labels = w.Input(Tensor{DType::kInt64, {50, picks}});
    w.graph.backward = Backward{w.Reduce(Op::kSum, w.Add(nodes::Gather{x, 1, labels})), {x}};
    const Program program = PlanEvaluate(w.graph).value().program;
    size_t steps = program.segment_steps.size();
    for (const Stage& stage : program.earlier) steps += stage.segment_steps.size();
    return steps;
  };
  EXPECT_EQ(segment_steps(1), 0);
  EXPECT_EQ(segment_steps(2), 1);
}

TEST(GraphPlan, RefusesPlansThatGrowPastTheLimits) {
  GraphWriter chain;
  Name x = chain.Input(F32({2}));
  for (int i = 0; i < kMaxNodes; ++i) x = chain.Call(kSin, {x});
  EXPECT_EQ(Text(PlanLast(chain)), "[2]");
  chain.Call(kSin, {x});
  EXPECT_THAT(Text(PlanLast(chain)),
              IsTooLarge(R"(node "n10000" is over the limit of 10000 nodes)"));

  GraphWriter doubling;
  x = doubling.Input(F32({}));
  for (int i = 0; i < 30; ++i) x = doubling.Add(nodes::MakeDict{{"a", "b"}, {x, x}});
  doubling.graph.outputs = {x};
  int64_t reserved = 0;
  const Reserve budget = [&](int64_t bytes) {
    return (reserved += bytes) > kMillion ? TooLarge("over budget") : absl::OkStatus();
  };
  EXPECT_THAT(Text(PlanEvaluate(doubling.graph, budget)), IsTooLarge("over budget"));
}

TEST(GraphPlan, FusesChainsIntoTheirReduction) {
  GraphWriter w;
  const Name x = w.Input(F32({kMillion}));
  const Name y = w.Input(F32({kMillion}));
  const Name error = w.Call(kSquare, {w.Call(kSub, {x, y})});
  w.graph.outputs = {w.Reduce(Op::kMean, error), w.Reduce(Op::kAmax, error)};
  w.graph.backward = Backward{w.graph.outputs.front(), {x, y}};
  const Program program = PlanEvaluate(w.graph).value().program;
  EXPECT_THAT(program.earlier, ::testing::IsEmpty());
  ASSERT_EQ(program.reduce_steps.size(), 1);
  EXPECT_EQ(program.reduce_steps.front().sinks.size(), 2);
  EXPECT_EQ(program.map_steps.size(), 2);
}

TEST(GraphPlan, ReusesTheSpaceOfTemporaries) {
  constexpr int64_t kBytes = 8 * kMillion;
  GraphWriter chain;
  Name x = chain.Input(F32({kMillion}));
  for (int i = 0; i < 50; ++i) x = chain.Reduce(Op::kSoftmax, chain.Call(kSin, {x}));
  EXPECT_EQ(PlanLast(chain).value().program.temporary_block_bytes, 2 * kBytes);

  GraphWriter branches;
  x = branches.Input(F32({kMillion}));
  Name total = branches.Reduce(Op::kSum, x);
  for (int64_t i = 0; i < 50; ++i) {
    const Name scaled = branches.Reduce(Op::kSoftmax, branches.Call(kMul, {x, i}));
    total = branches.Call(kAdd, {total, branches.Reduce(Op::kAmax, scaled)});
  }
  EXPECT_LT(PlanLast(branches).value().program.temporary_block_bytes, 4 * kBytes);
}

TEST(Temporaries, LiveRangesNeverOverlapAndGapsJoin) {
  graph::Temporaries block;
  std::mt19937 random(1);
  std::map<int64_t, int64_t> live;  // Offset to end.
  for (int i = 0; i < 5000 || !live.empty(); ++i) {
    if (i < 5000 && (live.empty() || random() % 2 == 0)) {
      const int64_t bytes = 1 + static_cast<int64_t>(random() % 100);
      const int64_t offset = block.Allocate(bytes);
      const auto next = live.lower_bound(offset);
      ASSERT_LE(offset + bytes, next == live.end() ? block.peak_bytes() : next->first);
      ASSERT_GE(offset, next == live.begin() ? 0 : std::prev(next)->second);
      live[offset] = offset + bytes;
    } else {
      const auto range = std::next(live.begin(), static_cast<int64_t>(random() % live.size()));
      block.Free(range->first, range->second - range->first);
      live.erase(range);
    }
  }
  EXPECT_EQ(block.Allocate(block.peak_bytes()), 0);
}

}  // namespace
}  // namespace tdreduce::testing
