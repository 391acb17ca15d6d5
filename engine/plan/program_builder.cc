#include "engine/plan/program_builder.h"

#include <algorithm>

#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"

namespace tdreduce {

ProgramBuilder::ProgramBuilder(const InputTree& tree) : tree_(tree) {
  program_.inputs.reserve(tree.size());
  program_.outputs.reserve(tree.size());
  program_.reduce_steps.reserve(tree.size());
  steps_.reserve(tree.size());
  for (int32_t node = 0; node < tree.size(); ++node) {
    const Tensor* tensor = tree[node].tensor;
    if (tensor == nullptr) continue;
    program_.inputs.push_back(
        {static_cast<const std::byte*>(tensor->data), tensor->dtype, tensor->elements()});
    program_.input_bytes += program_.inputs.back().bytes();
  }
}

absl::StatusOr<int32_t> ProgramBuilder::AddOutput(DType dtype, int64_t elements) {
  output_elements_ += elements;
  if (output_elements_ > kMaxElements) {
    return TooLarge("the results are over the limit of ", kMaxElements, " elements");
  }
  program_.outputs.push_back({program_.output_block_bytes, dtype, elements});
  program_.output_block_bytes += RoundUp(program_.outputs.back().bytes(), kOutputAlignment);
  return static_cast<int32_t>(program_.outputs.size() - 1);
}

ReduceStep& ProgramBuilder::StepFor(const Feeds& feeds, int64_t cells) {
  const auto [known, is_new] = steps_.try_emplace(feeds, program_.reduce_steps.size());
  if (!is_new) return program_.reduce_steps[known->second];
  ReduceStep& step = program_.reduce_steps.emplace_back();
  step.cells = cells;
  for (const auto& [node, dims] : feeds) {
    Layout layout = MakeLayout(tree_[node].tensor->shape, dims);
    const int64_t samples = layout.samples;
    if (samples > 0) step.sources.push_back({tree_[node].leaf, std::move(layout), step.samples});
    step.samples += samples;
  }
  return step;
}

absl::Status ProgramBuilder::AddReduce(const Feeds& feeds, const Recipe& recipe, int64_t cells) {
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(recipe.dtype, cells));
  if (cells == 0) return absl::OkStatus();
  ReduceStep& step = StepFor(feeds, cells);
  auto& statistics = step.statistics;
  const auto index = std::ranges::find(statistics, recipe.statistic) - statistics.begin();
  if (index == std::ssize(statistics)) statistics.push_back(recipe.statistic);
  step.sinks.push_back({static_cast<int32_t>(index), output, recipe.finish});
  return absl::OkStatus();
}

}  // namespace tdreduce
