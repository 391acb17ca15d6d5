#include "engine/plan/program_builder.h"

#include <algorithm>
#include <bit>

#include "engine/plan/select/select_plan.h"
#include "engine/plan/wide.h"
#include "engine/stats/compensated.h"
#include "engine/stats/wide/histogram.h"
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

absl::Status ProgramBuilder::SetWeighting(const Weighting& weighting, const OperandUse& use) {
  TDREDUCE_ASSIGN_OR_RETURN(
      mask_, AlignedOperand::Make(OperandRole::kMask, weighting.mask, tree_, program_, use));
  TDREDUCE_ASSIGN_OR_RETURN(weights_, AlignedOperand::Make(OperandRole::kWeights, weighting.weights,
                                                           tree_, program_, use));
  TDREDUCE_RETURN_IF_ERROR(CheckReset(weighting, use));
  TDREDUCE_ASSIGN_OR_RETURN(
      reset_, AlignedOperand::Make(OperandRole::kReset, weighting.reset, tree_, program_, use));
  return absl::OkStatus();
}

int32_t ProgramBuilder::AddRouting(Routing routing) {
  program_.routings.push_back(std::move(routing));
  return static_cast<int32_t>(program_.routings.size() - 1);
}

int32_t ProgramBuilder::AddRouting(const SegmentIndex& index) {
  index_copy_ = index.copy();
  return AddRouting(index.AddTo(program_));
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

int ProgramBuilder::ExponentFor(const Recipe& recipe) const {
  return recipe.rescales_weights ? weights_.range().exponent() : 0;
}

absl::StatusOr<StepSource> ProgramBuilder::SourceOf(Feed feed, const Recipe& recipe) const {
  const auto [node, dims] = feed;
  StepSource source{tree_[node].leaf, MakeLayout(tree_[node].tensor->shape, dims)};
  if (mask_.present()) {
    TDREDUCE_ASSIGN_OR_RETURN(source.mask, mask_.Over(tree_, node));
  }
  if (recipe.weighted) {
    TDREDUCE_ASSIGN_OR_RETURN(source.weights, weights_.Over(tree_, node, ExponentFor(recipe)));
  }
  return source;
}

template <class Step>
absl::Status ProgramBuilder::AddSources(const Feeds& feeds, const Recipe& recipe,
                                        Step& step) const {
  step.sources.reserve(feeds.size());
  for (const Feed& feed : feeds) {
    absl::StatusOr<StepSource> source = SourceOf(feed, recipe);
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

absl::Status ProgramBuilder::CheckWeights(const Feeds& feeds, const Recipe& recipe) {
  if (recipe.needs_whole_weights) {
    for (const Feed& feed : feeds) TDREDUCE_RETURN_IF_ERROR(weights_.CheckWhole(tree_, feed.first));
  }
  return recipe.rescales_weights ? weights_.range().CheckRescaling() : absl::OkStatus();
}

template <class Step>
void ProgramBuilder::AddSink(const Recipe& recipe, int32_t output, Step& step) const {
  auto& statistics = step.statistics;
  const auto index = std::ranges::find(statistics, recipe.statistic) - statistics.begin();
  if (index == std::ssize(statistics)) statistics.push_back(recipe.statistic);
  Finish finish = recipe.finish;
  finish.correction = Scaled(finish.correction, -ExponentFor(recipe));
  step.sinks.push_back({static_cast<int32_t>(index), output, finish});
}

std::string ProgramBuilder::LocationOf(const Feeds& feeds) const {
  const bool has_key = feeds.size() == 1 && feeds.front().first != 0;
  return "reduction " + Quote(reduction_name_) +
         (has_key ? ": " + tree_.Describe(feeds.front().first) : "");
}

absl::Status ProgramBuilder::Located(const Feeds& feeds, const absl::Status& error) const {
  return Within(LocationOf(feeds), error);
}

// Checks that each cell of `step` has samples, or for rescaled weights that their total will do.
template <class Step>
void ProgramBuilder::AddCount(const Feeds& feeds, const Recipe& recipe, Step step, int64_t cells) {
  const bool skip_nan = recipe.statistic.skip_nan;
  const bool weighs = recipe.rescales_weights;
  if (weighs == recipe.weighted && !counted_.insert({feeds, weighs, skip_nan}).second) return;
  step.statistics = {
      {.term = recipe.weighted ? Term::kValue : Term::kIsNonzero, .skip_nan = skip_nan}};
  step.sinks = {{.finish = {Finish::kCount}}};
  checks_.push_back({std::move(step),
                     {weighs ? DType::kFloat64 : DType::kBool, {cells}},
                     {Located(feeds, weighs ? WeightRangeError() : MissingFillError(recipe.dtype)),
                      weighs ? DeferredCheck::kLightTotal : DeferredCheck::kFalse}});
}

absl::Status ProgramBuilder::AddReduce(const Feeds& feeds, const Recipe& recipe,
                                       const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(result));
  if (ReduceStep unused; result.elements() == 0) return AddSources(feeds, recipe, unused);
  std::vector<ReduceStep>& steps = program_.reduce_steps;
  const auto [known, is_new] =
      shared_steps_.try_emplace({feeds, recipe.weighted, ExponentFor(recipe)}, steps.size());
  if (is_new) {
    steps.emplace_back().cells = result.elements();
    TDREDUCE_RETURN_IF_ERROR(AddSources(feeds, recipe, steps.back()));
  }
  TDREDUCE_RETURN_IF_ERROR(CheckWeights(feeds, recipe));
  ReduceStep& step = steps[known->second];
  AddSink(recipe, output, step);
  if ((recipe.needs_fill && (mask_.present() || recipe.statistic.skip_nan)) ||
      (recipe.rescales_weights && weights_.range().is_wide())) {
    AddCount(feeds, recipe, ReduceStep{step.cells, step.samples, step.sources}, step.cells);
  }
  const auto is_rounded = [&](const StepSource& source) {
    return RanksRounded(recipe.statistic, program_.inputs[source.input].dtype);
  };
  if (std::ranges::any_of(step.sources, is_rounded)) {
    checks_.push_back(
        {ReduceStep{step.cells, step.samples, step.sources, {recipe.statistic}, {StepSink()}},
         {DType::kFloat64, {step.cells}},
         {Located(feeds, RoundedPositionError()), DeferredCheck::kRoundedInteger}});
  }
  return recipe.CheckRange(step.samples);
}

absl::Status ProgramBuilder::AddWide(const Feeds& feeds, const Recipe& recipe,
                                     std::shared_ptr<const WideStatistic> statistic, WideSink sink,
                                     const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(sink.output, AddOutput(result));
  const Reduction& reduction = *sink.reduction;
  WideStep step{.cells = sink.layout.cells, .statistic = std::move(statistic)};
  if (!IgnoresSamples(reduction)) TDREDUCE_RETURN_IF_ERROR(AddSources(feeds, recipe, step));
  if (result.elements() == 0) return absl::OkStatus();
  if (step.cells > kMaxElements / step.statistic->traits().words) {
    return TooLarge(step.statistic->Describe(), " for each of ", step.cells,
                    " cells is over the limit of ", kMaxElements, " elements");
  }
  for (const StepSource& source : step.sources) {
    TDREDUCE_RETURN_IF_ERROR(CheckWideWeights(*step.statistic, source.weights, weights_.range()));
  }
  TDREDUCE_RETURN_IF_ERROR(CheckWeights(feeds, recipe));
  TDREDUCE_RETURN_IF_ERROR(recipe.CheckRange(step.samples));

  std::vector<WideReduction>& all = program_.wide_reductions;
  std::vector<size_t>& alike = wide_reductions_[{feeds, recipe.weighted, 0}];
  const auto known = std::ranges::find_if(
      alike, [&](size_t i) { return all[i].step.statistic->SharesState(*step.statistic); });
  const size_t place = known != alike.end() ? *known : alike.emplace_back(all.size());
  if (place == all.size()) all.push_back({std::move(step)});
  all[place].sinks.push_back(sink);
  if (recipe.needs_fill && WeighsSamples(all[place].step)) {
    checks_.push_back({place,
                       {DType::kBool, {sink.layout.cells}},
                       {Located(feeds, MissingFillError(recipe.dtype))}});
  }
  if (!Takes(reduction.op, OpInfo::kBins) || !Histogram::NeedsRange(reduction)) {
    return absl::OkStatus();
  }
  if (Histogram::SpansFinite(reduction)) return AddOpenRange(feeds, OpenRange::kNonfinite, place);
  return AddOpenRange(feeds, recipe.statistic.skip_nan ? OpenRange::kNan : OpenRange::kNothing,
                      place);
}

// As in NumPy, an element of weight 0 is within the range.
absl::Status ProgramBuilder::AddOpenRange(Feeds feeds, OpenRange::Skips skips, size_t user) {
  for (auto& [node, dims] : feeds) dims = FirstDims(tree_[node].tensor->shape.size());
  const auto [known, is_new] = range_of_.try_emplace({feeds, skips}, open_ranges_.size());
  if (is_new) {
    open_ranges_.push_back({.skips = skips, .location = LocationOf(feeds)});
    TDREDUCE_RETURN_IF_ERROR(AddSources(feeds, Recipe(), open_ranges_.back().elements));
  }
  open_ranges_[known->second].users.push_back(user);
  return absl::OkStatus();
}

absl::Status ProgramBuilder::AddSelect(const Feeds& feeds, const Recipe& recipe, SelectStep step,
                                       const Tensor& result, std::optional<int32_t> routing) {
  TDREDUCE_ASSIGN_OR_RETURN(step.output, AddOutput(result));
  TDREDUCE_RETURN_IF_ERROR(AddSources(feeds, recipe, step));
  if (result.elements() == 0) return absl::OkStatus();
  TDREDUCE_RETURN_IF_ERROR(CheckWeights(feeds, recipe));
  // Without rows, each segment is a cell without samples.
  if (step.sources.empty()) step.segments = {};
  step.cells = result.elements() / std::ssize(step.q) / step.segments.count;
  step.skip_nan = recipe.statistic.skip_nan;
  if (routing && !step.sources.empty()) {
    const Routing& rows = program_.routings[*routing];
    step.segments.index = rows.index;
    step.segments.sorted = rows.sorted && rows.unrepaired_index < 0;
    if (recipe.needs_fill)
      AddCount(feeds, recipe, AsSegmentStep(step, *routing), step.result_cells());
  } else if (recipe.needs_fill && (mask_.present() || recipe.weighted || routing)) {
    AddCount(feeds, recipe, ReduceStep{step.cells, step.samples, step.sources}, step.cells);
  }
  program_.select_steps.push_back(std::move(step));
  return absl::OkStatus();
}

absl::Status ProgramBuilder::AddNormalize(Feed feed, const Recipe& recipe, bool logarithm,
                                          const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(result));
  TDREDUCE_ASSIGN_OR_RETURN(StepSource source, SourceOf(feed, recipe));
  if (result.elements() == 0) return absl::OkStatus();
  program_.normalize_steps.push_back(
      {std::move(source), recipe.statistic.skip_nan, logarithm, output});
  return absl::OkStatus();
}

absl::Status ProgramBuilder::AddSegmentSoftmax(Feed feed, const Recipe& recipe,
                                               SegmentSoftmax softmax, const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(softmax.output, AddOutput(result));
  TDREDUCE_ASSIGN_OR_RETURN(const StepSource filters, SourceOf(feed, recipe));
  if (result.elements() == 0) return absl::OkStatus();
  softmax.cells.source.mask = filters.mask;
  softmax.skip_nan = recipe.statistic.skip_nan;
  program_.segment_softmaxes.push_back(std::move(softmax));
  return absl::OkStatus();
}

absl::Status ProgramBuilder::AddScan(Feed feed, const Recipe& recipe, ScanStep step,
                                     const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(step.output, AddOutput(result));
  TDREDUCE_ASSIGN_OR_RETURN(step.source, SourceOf(feed, recipe));
  TDREDUCE_ASSIGN_OR_RETURN(step.reset, reset_.Over(tree_, feed.first));
  if (result.elements() == 0) return absl::OkStatus();
  std::tie(step.outer, step.inner) = OuterAndInner(result.shape, std::countr_zero(feed.second));
  step.length = step.source.layout.samples;
  step.statistic = recipe.statistic;
  if (recipe.needs_fill && (mask_.present() || recipe.statistic.skip_nan)) {
    if (recipe.statistic.positioned) {
      return Invalid("the position is -1 until an element counts, which the output dtype ",
                     DTypeName(recipe.dtype), " cannot hold");
    }
    step.finish = {Finish::kAny};
    checks_.push_back(
        {step, {DType::kBool, result.shape}, {Located({feed}, MissingFillError(recipe.dtype))}});
  }
  step.finish = recipe.finish;
  return recipe.CheckRange(program_.scan_steps.emplace_back(std::move(step)).length);
}

absl::Status ProgramBuilder::AddSegment(Feed feed, const Recipe& recipe, SegmentStep step,
                                        const Tensor& result) {
  TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(result));
  TDREDUCE_ASSIGN_OR_RETURN(const StepSource filters, SourceOf(feed, recipe));
  if (result.elements() == 0) return absl::OkStatus();
  TDREDUCE_RETURN_IF_ERROR(CheckWeights({feed}, recipe));
  step.source.mask = filters.mask;
  step.source.weights = filters.weights;
  if (recipe.needs_fill && !mask_.present() && !recipe.statistic.skip_nan) {
    // Only a segment without rows is empty then, so the index alone answers for every leaf.
    const Routing& routing = program_.routings[step.routing];
    AddCount({}, recipe, SegmentStep{step.routing, 1, step.rows, 1, {routing.index}},
             routing.segments);
  } else if (recipe.needs_fill || (recipe.rescales_weights && weights_.range().is_wide())) {
    AddCount({feed}, recipe, step, result.elements());
  }
  std::vector<SegmentStep>& steps = program_.segment_steps;
  const auto [known, is_new] =
      shared_steps_.try_emplace({Feeds{feed}, recipe.weighted, ExponentFor(recipe)}, steps.size());
  if (is_new) steps.push_back(std::move(step));
  AddSink(recipe, output, steps[known->second]);
  return recipe.CheckRange(steps[known->second].rows);
}

absl::StatusOr<Plan> ProgramBuilder::Build(std::vector<Result> results) && {
  std::vector<DeferredCheck> deferred_checks;
  for (Check& check : checks_) {
    TDREDUCE_ASSIGN_OR_RETURN(const int32_t output, AddOutput(check.output));
    if (auto* reduce = std::get_if<ReduceStep>(&check.step)) {
      program_.reduce_steps.emplace_back(std::move(*reduce)).sinks.front().output = output;
    } else if (auto* segments = std::get_if<SegmentStep>(&check.step)) {
      program_.segment_steps.emplace_back(std::move(*segments)).sinks.front().output = output;
    } else if (const auto* wide = std::get_if<size_t>(&check.step)) {
      program_.wide_reductions[*wide].sinks.push_back(
          {WideSink::kIsComplete, output, MakeLayout(check.output.shape, 0)});
    } else {
      program_.scan_steps.emplace_back(std::get<ScanStep>(std::move(check.step))).output = output;
    }
    deferred_checks.push_back(std::move(check.deferred));
  }
  return Plan{std::move(program_), std::move(results), std::move(deferred_checks), index_copy_,
              std::move(open_ranges_)};
}

}  // namespace tdreduce
