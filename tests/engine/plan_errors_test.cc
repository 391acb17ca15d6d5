// Bad input: the code, and a message that names the place and the cause.
#include <cmath>

#include "engine/tensor/limits.h"
#include "gmock/gmock.h"
#include "tests/engine/plan_text.h"

namespace tdreduce::testing {
namespace {

using ::testing::StartsWith;

Value Batch() {
  return Dict({3}, {{"a", F32({3, 2})}, {"n", Dict({3}, {{"b", F32({3})}})}}, {"t"});
}

TEST(PlanErrors, MalformedInput) {
  EXPECT_THAT(Planned(Dict({3}, {{"n", Dict({3}, {{"b", F32({4})}})}}), {}),
              IsInvalid(R"(key "n"."b": shape [4] does not begin with the batch size [3])"));
  EXPECT_THAT(Planned(Dict({}, {{"a\n", F32({})}, {"a\n", F32({})}}), {}),
              IsInvalid(R"(key "a\n": duplicate key)"));
  EXPECT_THAT(Planned(F32({2, -1}), {}), IsInvalid("negative size"));
  EXPECT_THAT(Planned(F32({1 << 30, 1 << 30, 1 << 30, 0}), {}), IsInvalid("overflows"));
  EXPECT_THAT(Planned(Dict({1, 1}, {}, {"x", "x"}), {}), IsInvalid(R"("x" is given twice)"));
  EXPECT_THAT(Planned(Dict({1, 1}, {}, {"x"}), {}), IsInvalid("1 dim names"));
}

TEST(PlanErrors, Limits) {
  Value deep = F32({});
  for (int level = 0; level < kMaxDepth; ++level) deep = Dict({}, {{"k", deep}});
  EXPECT_THAT(Planned(deep, {}), StartsWith("[]{k:"));
  EXPECT_THAT(Planned(Dict({}, {{"k", deep}}), {}), IsTooLarge("nested deeper"));
  EXPECT_THAT(Planned(F32(Shape(kMaxRank + 1, 1)), {}), IsTooLarge("33 dims"));
  EXPECT_THAT(Planned(Dict({}, {{std::string(kMaxKeyBytes + 1, 'k'), F32({})}}), {}),
              IsTooLarge("1025 bytes"));
  EXPECT_THAT(Planned(F32({kMaxElements}),
                      {.op = Op::kQuantile, .axes = Scope::kNone, .quantiles = {0, 1}}),
              IsTooLarge("a result of shape"));

  TensorDict wide;
  for (int i = 0; i < 2000; ++i) wide.entries.push_back({std::to_string(i), F32({})});
  std::vector<Reduction> many(kMaxReductions, {.across_leaves = true});
  for (size_t i = 0; i < many.size(); ++i) many[i].name = std::to_string(i);
  EXPECT_THAT(Text(PlanReduce(wide, many)), IsTooLarge("reductions times entries"));
}

TEST(PlanErrors, Axes) {
  EXPECT_THAT(Planned(Batch(), {.axes = Dims{{1}}}),
              IsInvalid("batch size [3]: dim 1 is out of range"));
  EXPECT_THAT(Planned(F32({2, 2}), {.axes = Dims{{0, -2}}}), IsInvalid("dim 0 is repeated"));
  EXPECT_THAT(Planned(Batch(), {.axes = LeafDims{{1}}}),
              IsInvalid(R"(key "n"."b" of shape [3]: dim 1)"));
  EXPECT_THAT(Planned(Batch(), {.axes = Dims{}}), IsInvalid("the scope all"));
  EXPECT_THAT(Planned(Batch(), {.axes = DimNames{{"u"}}}), IsInvalid(R"(named "u")"));
  EXPECT_THAT(Planned(Batch(), {.axes = Scope::kFeature, .keepdim = true}), IsInvalid("keepdim"));
  EXPECT_THAT(Planned(F32({2}), {.axes = Scope::kFeature}), IsInvalid("needs a dict"));
  EXPECT_THAT(Planned(Batch(), {.axes = Dims{{0}}, .across_leaves = true}),
              IsInvalid("kept differ"));
  EXPECT_THAT(Planned(F32({2, 0}), {.op = Op::kAmax, .axes = Dims{{1}}}),
              IsInvalid("dim of size 0"));
  EXPECT_THAT(Planned(F32({2, 2}), {.op = Op::kCumsum}), IsInvalid("exactly one dim"));
}

TEST(PlanErrors, Options) {
  EXPECT_THAT(Text(PlanReduce(F32({}), {})), IsInvalid("no reductions"));
  EXPECT_THAT(Text(PlanReduce(F32({}), std::vector<Reduction>(2))),
              IsInvalid(R"(are named "sum")"));
  EXPECT_THAT(Planned(F32({}), {.correction = 0}), IsInvalid("correction does not apply to sum"));
  EXPECT_THAT(Planned(F32({}), {.op = Op::kNorm, .p = NAN}), IsInvalid("p is NaN"));
  EXPECT_THAT(Planned(F32({}), {.output_dtype = DType::kInt32}), IsInvalid("cannot be int32"));
  EXPECT_THAT(Planned(Batch(), {.select = {{"n", "z"}}}),
              IsInvalid(R"(key "n"."z" is not in the input)"));
  EXPECT_THAT(Planned(Dict({}, {}), {.across_leaves = true}), IsInvalid("no leaf"));
  EXPECT_THAT(Planned(F32({}), {.op = Op::kQuantile, .q = 1.5}), IsInvalid("q is 1.5"));
  EXPECT_THAT(Planned(F32({}), {.op = Op::kQuantile, .quantiles = {0, NAN}}),
              IsInvalid("q is nan"));
  EXPECT_THAT(Planned(F32({}), {.op = Op::kQuantile}), IsInvalid("needs either q"));
  EXPECT_THAT(Planned(Tensor{DType::kUInt8}, {.op = Op::kAmax, .fill_value = -1}),
              IsInvalid("does not fit"));
  EXPECT_THAT(Planned(Tensor{DType::kFloat16}, {.fill_value = 1e6}), IsInvalid("does not fit"));
  EXPECT_EQ(Planned(F32({128}), {.op = Op::kArgmax, .output_dtype = DType::kInt8}), "int8[]");
  EXPECT_THAT(Planned(F32({128}), {.op = Op::kCount, .output_dtype = DType::kInt8}),
              IsInvalid("as large as 128"));
  EXPECT_THAT(Planned(F32({3000}), {.op = Op::kCumargmax, .output_dtype = DType::kFloat16}),
              IsInvalid("as large as 2999"));
  EXPECT_THAT(Planned(Batch(), {.group_depth = 1}), IsInvalid("needs across_leaves"));
}

TEST(PlanErrors, MasksAndWeights) {
  const auto mask = [](Shape shape) { return Tensor{DType::kBool, std::move(shape)}; };
  EXPECT_THAT(Planned(Batch(), {}, {.mask = mask({2})}),
              IsInvalid("broadcast to the batch size [3]"));
  EXPECT_THAT(Planned(Batch(), {}, {.mask = mask({3, 2})}),
              IsInvalid(R"(key "n"."b": mask of shape [3, 2])"));
  EXPECT_THAT(Planned(F32({0, 3}), {.axes = Dims{{1}}}, {.mask = mask({7})}),
              IsInvalid("broadcast"));
  EXPECT_THAT(Planned(Batch(), {}, {.mask = F32({3})}), IsInvalid("expected bool"));
  EXPECT_THAT(Planned(Batch(), {}, {.mask = Dict({}, {{"a", mask({3})}})}), IsInvalid("no entry"));
  EXPECT_THAT(Planned(Batch(), {}, {.mask = Dict({}, {{"z", mask({3})}})}),
              IsInvalid(R"(no key "z")"));
  EXPECT_THAT(Planned(Batch(), {.op = Op::kAmax}, {.weights = F32({3})}), IsInvalid("not to amax"));
  for (const float bad : {-1.0F, NAN, INFINITY}) {
    const float weights[] = {1, 0, bad};
    EXPECT_THAT(Planned(Batch(), {}, {.weights = Tensor{DType::kFloat32, {3}, weights}}),
                IsInvalid("the weight at [2]"));
  }
}

TEST(PlanErrors, Segments) {
  const int32_t values[] = {0, 5, -1};
  const auto planned = [&](int64_t rows, std::optional<int64_t> count,
                           const Reduction& reduction = {}) {
    return Text(
        PlanSegmentReduce(F32({2, 4}), {{DType::kInt32, {rows}, values}, count}, {&reduction, 1}));
  };
  EXPECT_EQ(planned(2, {}), "[6, 4]");
  EXPECT_THAT(planned(2, 5), IsInvalid("the index at [1] is 5; expected less than 5"));
  EXPECT_THAT(planned(3, {}), IsInvalid("the index at [2] is -1"));
  EXPECT_THAT(planned(1, 9), IsInvalid("the index has 1 elements"));
  EXPECT_THAT(planned(2, -1), IsInvalid("num_segments is -1"));
  EXPECT_THAT(planned(2, INT64_MAX), IsTooLarge("a result of shape"));
  EXPECT_THAT(planned(2, 9, {.op = Op::kCumsum}), IsInvalid("not available for segments"));
  EXPECT_THAT(planned(2, 9, {.keepdim = true}), IsInvalid("do not apply"));
}

TEST(PlanErrors, Scatter) {
  const int64_t values[] = {0, 1, 2, 3};
  const Tensor index{DType::kInt64, {2, 2}, values};
  const auto planned = [](const Value& input, const Value& src, const Scatter& scatter) {
    return Text(PlanScatterReduce(input, src, scatter));
  };
  EXPECT_EQ(planned(F32({4, 2}), F32({2, 2}), {0, index}), "[4, 2]");
  EXPECT_THAT(planned(F32({3, 2}), F32({2, 2}), {0, index}), IsInvalid("the index at [1, 1] is 3"));
  EXPECT_THAT(planned(F32({4, 2}), F32({2}), {0, index}), IsInvalid("ranks"));
  EXPECT_THAT(planned(F32({4, 2}), F32({1, 2}), {0, index}), IsInvalid("larger than src on dim 0"));
  EXPECT_THAT(planned(F32({4, 1}), F32({2, 2}), {0, index}),
              IsInvalid("larger than input on dim 1"));
  EXPECT_THAT(planned(F32({4, 2}), F32({2, 2}), {2, index}), IsInvalid("dim 2 is out of range"));
  EXPECT_THAT(planned(F32({4, 2}), F32({2, 2}), {0, index, {2, 3}}), IsInvalid("index_shape"));
  EXPECT_THAT(planned(F32({4, 2}), F32({2, 2}), {0, index, {}, Op::kVar}), IsInvalid("not var"));
  EXPECT_THAT(planned(F32({4}), F32({2}), {0, F32({2})}), IsInvalid("expected an integer"));
  EXPECT_THAT(planned(Tensor{DType::kInt32, {4, 2}}, F32({2, 2}), {0, index}),
              IsInvalid("src is float32"));
  EXPECT_THAT(
      planned(Dict({}, {{"a", F32({4, 2, 5})}}), Dict({}, {{"a", F32({2, 2, 3})}}), {0, index}),
      IsInvalid("must agree on the dims that the index lacks"));
  EXPECT_THAT(planned(Dict({}, {}), Dict({}, {{"a", F32({2, 2})}}), {0, index}),
              IsInvalid(R"("a" is in src but not)"));
}

}  // namespace
}  // namespace tdreduce::testing
