// Shapes, names and dtypes of results. The expected ones are those of tensordict and torch.
#include "gtest/gtest.h"
#include "tests/engine/plan_text.h"

namespace tdreduce::testing {
namespace {

Value Nested() {
  return Dict({3, 4},
              {{"a", F32({3, 4, 2})},
               {"s", F32({3, 4})},
               {"n", Dict({3, 4, 5}, {{"c", F32({3, 4, 5, 6})}}, {"x", "y", ""})}},
              {"x", "y"});
}

TEST(ReducePlan, BatchDimsOfNestedDicts) {
  const auto planned = [](Axes axes, bool keepdim = false) {
    return Planned(Nested(), {.axes = std::move(axes), .keepdim = keepdim});
  };
  EXPECT_EQ(planned(Scope::kAll), "[]{a:[] s:[] n:[]{c:[]}}");
  EXPECT_EQ(planned(Scope::kAll, true),
            "[1, 1]<x,y>{a:[1, 1, 1] s:[1, 1] n:[1, 1, 1]<x,y,>{c:[1, 1, 1, 1]}}");
  EXPECT_EQ(planned(Dims{{0}}), "[4]<y>{a:[4, 2] s:[4] n:[4, 5]<y,>{c:[4, 5, 6]}}");
  EXPECT_EQ(planned(Dims{{-1}}, true),
            "[3, 1]<x,y>{a:[3, 1, 2] s:[3, 1] n:[3, 1, 5]<x,y,>{c:[3, 1, 5, 6]}}");
  EXPECT_EQ(planned(Dims{{0, 1}}), "[]{a:[2] s:[] n:[5]{c:[5, 6]}}");
  EXPECT_EQ(planned(Scope::kBatch), planned(Dims{{1, 0}}));
  EXPECT_EQ(planned(DimNames{{"y"}}), planned(Dims{{1}}));
  EXPECT_EQ(planned(Scope::kFeature),
            "[3, 4]<x,y>{a:[3, 4] s:[3, 4] n:[3, 4, 5]<x,y,>{c:[3, 4, 5]}}");
  EXPECT_EQ(planned(Scope::kNone), Text(Nested()));
}

TEST(ReducePlan, LeafDimsKeepTheBatchDimsThatAllLeavesAgreeOn) {
  EXPECT_EQ(Planned(Nested(), {.axes = LeafDims{{-1}}}),
            "[3]<x>{a:[3, 4] s:[3] n:[3, 4, 5]<x,y,>{c:[3, 4, 5]}}");
  const Value images = Dict({8}, {{"rgb", F32({8, 3, 5, 5})}, {"empty", Dict({8, 2}, {})}});
  EXPECT_EQ(Planned(images, {.axes = LeafDims{{0, 2, 3}}}), "[]{rgb:[3] empty:[2]{}}");
}

TEST(ReducePlan, AcrossLeaves) {
  const Value twins = Dict({3, 4}, {{"a", F32({3, 4, 2})}, {"b", F32({3, 4, 2})}});
  const auto pooled = [](const Value& input, Axes axes, bool keepdim = false) {
    return Planned(input, {.axes = std::move(axes), .keepdim = keepdim, .across_leaves = true});
  };
  EXPECT_EQ(pooled(Nested(), Scope::kAll, true), "[]");
  EXPECT_EQ(pooled(Nested(), Scope::kFeature), "[3, 4]");
  EXPECT_EQ(pooled(twins, Dims{{0}}, true), "[1, 4, 2]");
  EXPECT_EQ(pooled(twins, Dims{{-1}}), "[3, 2]");
  EXPECT_EQ(pooled(twins, LeafDims{{-1}}), "[3, 4]");
}

TEST(ReducePlan, GroupsByKeyPrefix) {
  const Value layers =
      Dict({}, {{"enc", Dict({}, {{"0", Dict({}, {{"w", F32({2})}, {"b", F32({})}})},
                                  {"1", Dict({}, {{"w", F32({2})}})}})},
                {"scale", F32({3})}});
  EXPECT_EQ(Planned(layers, {.across_leaves = true, .group_depth = 1}), "[]{enc:[] scale:[]}");
  EXPECT_EQ(Planned(layers, {.across_leaves = true, .group_depth = 2}),
            "[]{enc:[]{0:[] 1:[]} scale:[]}");
  const Value flat = Dict(
      {}, {{"enc.0.w", F32({2})}, {"enc.1.w", F32({2})}, {"enc.0.b", F32({})}, {"s", F32({})}});
  EXPECT_EQ(Planned(flat, {.across_leaves = true, .group_depth = 2, .group_separator = "."}),
            "[]{enc.0:[] enc.1:[] s:[]}");
}

TEST(ReducePlan, SelectsAndRenamesKeys) {
  EXPECT_EQ(
      Planned(Nested(), {.select = {{"n", "c"}, {"a"}}, .key_prefix = "<", .key_suffix = ">"}),
      "[]{<a>:[] <n>:[]{<c>:[]}}");
  EXPECT_EQ(Planned(Nested(), {.exclude = {{"n"}, {"a"}}}), "[]{s:[]}");
  const Value spellings =
      Dict({}, {{"a.b", F32({})}, {"a", Dict({}, {{"b", F32({})}})}, {"", F32({})}});
  EXPECT_EQ(Planned(spellings, {.select = {{"a.b"}, {""}}}), "[]{a.b:[] :[]}");
}

TEST(ReducePlan, EmptyDictsAndScalars) {
  EXPECT_EQ(Planned(Dict({3, 4}, {}), {.axes = Dims{{0}}}), "[4]{}");
  EXPECT_EQ(Planned(Dict({3}, {}), {.op = Op::kAll, .across_leaves = true}), "bool[]");
  EXPECT_EQ(Planned(F32({}), {.axes = Dims{{-1}}, .keepdim = true}), "[]");
}

TEST(ReducePlan, SeveralQuantilesAddALeadingDim) {
  EXPECT_EQ(
      Planned(Nested(),
              {.op = Op::kQuantile, .axes = Dims{{0}}, .quantiles = {0.1, 0.9}, .select = {{"a"}}}),
      "[2, 4]<,y>{a:[2, 4, 2]}");
}

TEST(ReducePlan, ResultDtypes) {
  const auto dtype_of = [](Op op, DType dtype) { return Planned(Tensor{dtype, {2}}, {.op = op}); };
  EXPECT_EQ(dtype_of(Op::kSum, DType::kUInt8), "int64[]");
  EXPECT_EQ(dtype_of(Op::kSum, DType::kUInt64), "uint64[]");
  EXPECT_EQ(dtype_of(Op::kVar, DType::kBool), "float64[]");
  EXPECT_EQ(dtype_of(Op::kVar, DType::kBFloat16), "bfloat16[]");
  EXPECT_EQ(dtype_of(Op::kAmax, DType::kInt16), "int16[]");
  EXPECT_EQ(dtype_of(Op::kAll, DType::kUInt8), "bool[]");
  EXPECT_EQ(dtype_of(Op::kMedian, DType::kInt32), "float64[]");
  EXPECT_EQ(dtype_of(Op::kCumsum, DType::kInt8), "int64[2]");
  EXPECT_EQ(Planned(Tensor{DType::kInt32, {2}}, {}, {.weights = F32({2})}), "float64[]");
}

TEST(ReducePlan, PromotesAcrossLeaves) {
  const auto promoted = [](DType a, DType b) {
    return Planned(Dict({}, {{"a", Tensor{a}}, {"b", Tensor{b}}}),
                   {.op = Op::kAmax, .across_leaves = true});
  };
  EXPECT_EQ(promoted(DType::kFloat32, DType::kFloat64), "float64[]");
  EXPECT_EQ(promoted(DType::kFloat16, DType::kBFloat16), "[]");
  EXPECT_EQ(promoted(DType::kUInt8, DType::kInt8), "int16[]");
  EXPECT_EQ(promoted(DType::kBool, DType::kInt8), "int8[]");
  EXPECT_EQ(promoted(DType::kInt64, DType::kFloat16), "[]");
  EXPECT_EQ(promoted(DType::kUInt64, DType::kInt8), "float64[]");
  const Value three =
      Dict({}, {{"a", Tensor{DType::kUInt64}}, {"b", Tensor{DType::kInt8}}, {"c", F32({})}});
  EXPECT_EQ(Planned(three, {.across_leaves = true}), "[]");
}

TEST(ReducePlan, ReductionsOverTheSameDimsShareAStepAndItsStates) {
  const std::vector<Reduction> reductions = {{.op = Op::kVar, .axes = Dims{{0}}},
                                             {.op = Op::kStd, .axes = LeafDims{{-2}}},
                                             {.op = Op::kMean, .axes = Dims{{0}}},
                                             {.op = Op::kAmax}};
  const absl::StatusOr<Plan> plan = PlanReduce(F32({3, 4}), reductions);
  ASSERT_TRUE(plan.ok()) << plan.status();
  ASSERT_EQ(plan->program.reduce_steps.size(), 2);
  EXPECT_EQ(plan->program.reduce_steps[0].statistics.size(), 2);
  EXPECT_EQ(plan->program.reduce_steps[0].sinks.size(), 3);
}

}  // namespace
}  // namespace tdreduce::testing
