#include "engine/plan/program_builder.h"

#include <algorithm>
#include <bit>

#include "engine/stats/compensated.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {

std::pair<int64_t, int64_t> OuterAndInner(const Shape& shape, size_t dim) {
  std::pair<int64_t, int64_t> products = {1, 1};
  for (size_t d = 0; d < shape.size(); ++d) {
    if (d != dim) (d < dim ? products.first : products.second) *= shape[d];
  }
  return products;
}

ProgramBuilder::ProgramBuilder(InputTree& tree) : tree_(tree) {
  program_.inputs.reserve(tree.size());
  program_.outputs.reserve(tree.size());
  program_.reduce_steps.reserve(tree.size());
  shared_steps_.reserve(tree.size());
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (tree[node].tensor != nullptr) AddInput(*tree[node].tensor);
  }
}

absl::Status ProgramBuilder::SetWeighting(const Weighting& weighting) {
  TDREDUCE_ASSIGN_OR_RETURN(mask_, Operand::Make(Operand::kMask, weighting.mask, tree_, program_));
  TDREDUCE_ASSIGN_OR_RETURN(weights_,
                            Operand::Make(Operand::kWeights, weighting.weights, tree_, program_));
  return absl::OkStatus();
}

int32_t ProgramBuilder::AddRouting(Routing routing) {
  program_.routings.push_back(std::move(routing));
  return static_cast<int32_t>(program_.routings.size() - 1);
}

absl::StatusOr<int32_t> ProgramBuilder::AddOutput(const Tensor& result) {
  const absl::StatusOr<int64_t> elements = CheckedElements(result.shape);
  output_elements_ += elements.value_or(0);
  if (!elements.ok() || output_elements_ > kMaxElements) {
    return TooLarge("a result of shape ", FormatShape(result.shape), " is over the limit of ",
                    kMaxRank, " dims, or of ", kMaxElements, " elements in all");
  }
  program_.outputs.push_back({program_.output_block_bytes, result.dtype, *elements});
  program_.output_block_bytes += RoundUp(result.bytes(), kOutputAlignment);
  return static_cast<int32_t>(program_.outputs.size() - 1);
}

absl::StatusOr<Source> ProgramBuilder::SourceOf(Feed feed, bool weighted) const {
  const auto [node, dims] = feed;
  Source source{tree_[node].leaf, MakeLayout(tree_[node].tensor->shape, dims)};
  if (mask_.present()) {
    TDREDUCE_ASSIGN_OR_RETURN(source.mask, mask_.Over(tree_, node));
  }
  if (weighted) {
    TDREDUCE_ASSIGN_OR_RETURN(source.weights, weights_.Over(tree_, node));
  }
  return source;
}

template <class Step>
absl::Status ProgramBuilder::AddSources(const Feeds& feeds, bool weighted, Step& step) const {
  step.sources.reserve(feeds.size());
  for (const Feed& feed : feeds) {
    absl::StatusOr<Source> source = SourceOf(feed, weighted);
    if (!source.ok()) {
      return feeds.size() == 1 ? source.status()
                               : Within(tree_.Describe(feed.first), source.status());
    }
    if (source->layout.samples == 0) continue;
    source->first_sample = step.samples;
    step.samples += source->layout.samples;
    step.sources.push_back(*std::move(source));
  }
  return absl::OkStatus();
}

template <class Step>
void ProgramBuilder::AddSink(const Recipe& recipe, int32_t output, Step& step) const {
  auto& statistics = step.statistics;
  const auto index = std::ranges::find(statistics, recipe.statistic) - statistics.begin();
  if (index == std::ssize(statistics)) statistics.push_back(recipe.statistic);
  Finish finish = recipe.finish;
  if (recipe.weighted) {
    finish.weight_exponent = weights_.exponent();
    finish.correction = Scaled(finish.correction, -finish.weight_exponent);
  }
  step.sinks.push_back({static_cast<int32_t>(index), output, finish});
}

absl::Status ProgramBuilder::AddReduce(const Feeds& feeds, const Recipe& recipe,
                                       const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(result));
  if (ReduceStep unused; result.elements() == 0) return AddSources(feeds, recipe.weighted, unused);
  std::vector<ReduceStep>& steps = program_.reduce_steps;
  const auto [known, is_new] = shared_steps_.try_emplace({feeds, recipe.weighted}, steps.size());
  if (is_new) {
    steps.emplace_back().cells = result.elements();
    TDREDUCE_RETURN_IF_ERROR(AddSources(feeds, recipe.weighted, steps.back()));
  }
  AddSink(recipe, output, steps[known->second]);
  return recipe.CheckRange(steps[known->second].samples);
}

absl::Status ProgramBuilder::AddSelect(const Feeds& feeds, const Recipe& recipe, SelectStep step,
                                       const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(step.output, AddOutput(result));
  TDREDUCE_RETURN_IF_ERROR(AddSources(feeds, /*weighted=*/false, step));
  if (result.elements() == 0) return absl::OkStatus();
  step.cells = result.elements() / std::ssize(step.q);
  step.skip_nan = recipe.statistic.skip_nan;
  program_.select_steps.push_back(std::move(step));
  return absl::OkStatus();
}

absl::Status ProgramBuilder::AddNormalize(Feed feed, const Recipe& recipe, bool logarithm,
                                          const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(result));
  TDREDUCE_ASSIGN_OR_RETURN(Source source, SourceOf(feed, /*weighted=*/false));
  if (result.elements() == 0) return absl::OkStatus();
  program_.normalize_steps.push_back(
      {std::move(source), recipe.statistic.skip_nan, logarithm, output});
  return absl::OkStatus();
}

absl::Status ProgramBuilder::AddScan(Feed feed, const Recipe& recipe, const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(result));
  TDREDUCE_ASSIGN_OR_RETURN(Source source, SourceOf(feed, /*weighted=*/false));
  if (result.elements() == 0) return absl::OkStatus();
  const auto [outer, inner] = OuterAndInner(result.shape, std::countr_zero(feed.second));
  const int64_t length = source.layout.samples;
  program_.scan_steps.push_back(
      {outer, length, inner, std::move(source), recipe.statistic, recipe.finish, output});
  return recipe.CheckRange(length);
}

absl::Status ProgramBuilder::AddSegment(Feed feed, const Recipe& recipe, SegmentStep step,
                                        const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(result));
  TDREDUCE_ASSIGN_OR_RETURN(const Source filters, SourceOf(feed, recipe.weighted));
  if (result.elements() == 0) return absl::OkStatus();
  std::vector<SegmentStep>& steps = program_.segment_steps;
  const auto [known, is_new] =
      shared_steps_.try_emplace({Feeds{feed}, recipe.weighted}, steps.size());
  if (is_new) {
    step.source.mask = filters.mask;
    step.source.weights = filters.weights;
    steps.push_back(std::move(step));
  }
  AddSink(recipe, output, steps[known->second]);
  return recipe.CheckRange(steps[known->second].rows);
}

}  // namespace tdreduce
