#include "tests/conformance/support/samples.h"

#include <algorithm>
#include <random>

#include "engine/plan/plan.h"
#include "engine/tensor/text.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

using Cells = std::vector<std::vector<Sample>>;

void AppendSamples(const Array& leaf, const Question& question, Cells& cells) {
  Groups offsets;
  GroupAlong(Array(DType::kInt64, leaf.shape(), [](int64_t i) { return i; }), question.dims,
             offsets);
  cells.resize(offsets.size());
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    for (const Exact exact_offset : offsets[cell]) {
      const auto offset = static_cast<int64_t>(exact_offset);
      const bool masked = question.mask && BroadcastAt(*question.mask, leaf.shape(), offset) == 0;
      const bool resets = question.reset && BroadcastAt(*question.reset, leaf.shape(), offset) != 0;
      cells[cell].push_back({leaf[offset], masked, offset, resets});
    }
  }
}

}  // namespace

void ExpectAnswers(Backend& backend, Question question, Judge judge) {
  int names = 0;
  for (Reduction& reduction : question.reductions) {
    reduction.axes = question.dims.empty() ? Axes(Scope::kNone) : LeafDims{question.dims};
    reduction.name = std::to_string(names++);
  }
  Weighting weighting;
  if (question.mask) weighting.mask = question.mask->tensor();
  if (question.reset) weighting.reset = question.reset->tensor();
  const auto plan = PlanReduce(DictOf(question.leaves), question.reductions, weighting);
  ASSERT_TRUE(plan.ok()) << plan.status();
  const auto results = RunUnverified(backend, *plan);
  ASSERT_TRUE(results.ok()) << results.status();

  const bool pooled = question.reductions.front().across_leaves;
  const size_t groups = pooled ? 1 : question.leaves.size();
  ASSERT_EQ(results->size(), question.reductions.size() * groups);
  std::vector<Cells> cells(groups);
  for (size_t i = 0; i < question.leaves.size(); ++i) {
    AppendSamples(question.leaves[i], question, cells[pooled ? 0 : i]);
  }
  auto result = results->begin();
  for (const Reduction& reduction : question.reductions) {
    for (size_t i = 0; i < groups; ++i) {
      EXPECT_TRUE(judge(*result++, reduction, cells[i]))
          << OpName(reduction.op) << " (reduction " << reduction.name << ")"
          << (reduction.reverse ? " in reverse" : "") << (question.reset ? " with resets" : "")
          << (reduction.skip_nan ? " skipping NaN" : "") << (pooled ? " pooled from " : " of ")
          << question.leaves[i].Describe() << " over dims " << FormatShape(question.dims)
          << (question.mask ? " under the mask " + question.mask->Describe() : "");
    }
  }
}

Shape RandomShape(int64_t max_elements, uint64_t seed) {
  constexpr int64_t kSizes[] = {2, 3, 5, 8, 16, 21, 33, 70, 130, 300, 1100};
  std::mt19937 random(seed);
  Shape shape;
  while (shape.size() < 4 && max_elements > 1) {
    const int64_t size = std::min(kSizes[random() % std::size(kSizes)], max_elements);
    shape.insert(shape.begin() + random() % (shape.size() + 1), size);
    max_elements /= size;
  }
  return shape;
}

Array RandomMask(Shape shape, int percent, uint64_t seed) {
  std::mt19937 random(seed);
  return {DType::kBool, std::move(shape),
          [&](int64_t) { return static_cast<int>(random() % 100) < percent; }};
}

}  // namespace tdreduce::testing
