// The rows of ops and dtypes, and the rules that follow from them.
#include <cmath>

#include "engine/plan/plan.h"
#include "engine/plan/recipe.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace tdreduce {
namespace {

TEST(OpTable, EachFamilyCanDoWhatItsOpsPromise) {
  for (const OpInfo& row : kOpTable) {
    if (IsWide(row.op)) continue;
    for (const DType dtype : kAllDTypes) {
      SCOPED_TRACE(absl::StrCat(row.name, " of ", DTypeName(dtype)));
      const bool weighted = TakesWeights(row.op);
      const Recipe recipe = MakeRecipe({row.op}, dtype, weighted).value();
      VisitFamily(recipe.statistic.family, [&]<class F>(F) {
        EXPECT_TRUE(!weighted || TakesWeightedSamples<F>);
        EXPECT_TRUE(row.kind != OpInfo::kScan || F::kScans);
        EXPECT_TRUE(row.result != OpInfo::kPosition || HoldsPosition<F>);
        EXPECT_TRUE(std::optional<StateKind>(F::kKind).has_value());
      });
    }
  }
}

TEST(OpTable, APartialHoldsEveryWordOfAState) {
  for (const Family family : kAllFamilies) {
    VisitFamily(family, [&]<class F>(F) {
      if (!std::optional<StateKind>(F::kKind)) return;
      std::vector<bool> exported(kStateWords<F>);
      for (const StateField& field : F::Fields({family})) exported.at(field.offset / 8) = true;
      EXPECT_THAT(exported, ::testing::Each(true)) << "family " << static_cast<int>(family);
    });
  }
}

TEST(OpTable, RefusesWhatARowLacks) {
  const auto error = [](const Reduction& reduction, bool has_weights = false) {
    return std::string(CheckOptions(reduction, has_weights).message());
  };
  EXPECT_EQ(error({.op = Op::kKurtosis, .bias = false, .fisher = false}, true), "");
  EXPECT_EQ(error({.op = Op::kSkew, .fisher = true}), "fisher does not apply to skew");
  EXPECT_EQ(error({.op = Op::kSkew, .correction = 1}), "correction does not apply to skew");
  EXPECT_EQ(error({.op = Op::kVar, .bias = true}), "bias does not apply to var");
  EXPECT_THAT(error({Op::kProd}, true),
              ::testing::HasSubstr("histogram_bin_edges, cov and corrcoef, not to prod"));
  EXPECT_EQ(MakeScatterRecipe(Op::kSkew, DType::kFloat32, DType::kFloat32).status().message(),
            "scatter takes sum, mean, prod, amin or amax, not skew");
}

TEST(OpTable, CorrectingBiasNeedsWholeWeights) {
  const double values[] = {1, 2, 0.5};
  const Tensor x{DType::kFloat64, {3}, values};
  Reduction skew{Op::kSkew};
  EXPECT_TRUE(PlanReduce(x, {&skew, 1}, {.weights = x}).ok());
  skew.bias = false;
  EXPECT_THAT(std::string(PlanReduce(x, {&skew, 1}, {.weights = x}).status().message()),
              ::testing::HasSubstr("not whole numbers"));
}

TEST(DTypeTable, PromotesInAnyOrder) {
  using enum DType;
  const std::pair<std::vector<DType>, DType> cases[] = {
      {{kBool, kBool}, kBool},
      {{kBool, kBFloat16}, kBFloat16},
      {{kUInt8, kUInt32}, kUInt32},
      {{kInt8, kUInt8}, kInt16},
      {{kInt64, kUInt32}, kInt64},
      {{kInt8, kUInt64}, kFloat64},
      {{kFloat16, kBFloat16}, kFloat32},
      {{kFloat16, kInt8}, kFloat32},
      {{kInt8, kUInt64, kFloat32}, kFloat32},
      {{kFloat16, kFloat64}, kFloat64},
  };
  for (const auto& [dtypes, expected] : cases) {
    Promotion forwards;
    Promotion backwards;
    for (size_t i = 0; i < dtypes.size(); ++i) {
      forwards.Add(dtypes[i]);
      backwards.Add(dtypes[dtypes.size() - 1 - i]);
    }
    EXPECT_STREQ(DTypeName(forwards.result()), DTypeName(expected));
    EXPECT_STREQ(DTypeName(backwards.result()), DTypeName(expected));
  }
}

TEST(DTypeTable, TakesAnUnknownDTypeForNoOther) {
  const Reduction sum;
  const Tensor x{static_cast<DType>(kAllDTypes.size() + 1), {3}};
  EXPECT_THAT(std::string(PlanReduce(x, {&sum, 1}).status().message()),
              ::testing::HasSubstr("unknown dtype"));
}

}  // namespace
}  // namespace tdreduce
