#include <algorithm>
#include <bit>

#include "engine/cuda/kernels/covariance.h"
#include "engine/cuda/kernels/wide.h"
#include "engine/cuda/steps/steps.h"
#include "engine/plan/wide.h"
#include "engine/stats/wide/covariance_state.h"
#include "engine/stats/wide/histogram.h"
#include "engine/stats/wide/top_k.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::gpu {
namespace {

constexpr int64_t kLeastHistogramPartSamples = 4096;
constexpr int64_t kLeastCovariancePartSamples = 1024;

// `part_samples` is the most for one block.
WideWork WorkOf(CommandList& commands, const WideStep& step, int64_t part_samples) {
  absl::InlinedVector<WideWork::Source, 1> sources;
  for (const StepSource& source : step.sources) {
    sources.push_back({commands.ElementsOf(source), PutRuns(commands, source.layout.kept),
                       PutRuns(commands, source.layout.reduced), source.first_sample,
                       source.layout.samples});
  }
  const int64_t samples = std::max<int64_t>(step.samples, 1);
  const WideTraits& traits = step.statistic->traits();
  return {.sources = commands.Put(sources),
          .source_count = static_cast<int32_t>(sources.size()),
          .part_samples = static_cast<int32_t>(std::min(part_samples, samples)),
          .parts = static_cast<int32_t>(CeilDiv(samples, part_samples)),
          .skip_nan = traits.skip_nan,
          .cells = step.cells,
          .words = traits.words,
          .states = commands.OutputOf(step.output).data};
}

// The tasks of a family's two launches.
template <class Task>
struct WideLaunches {
  TaskList<Task> gathers;
  TaskList<Task> merges;
};

void AddHistogram(CommandList& commands, const WideStep& step,
                  WideLaunches<HistogramTask>& launches) {
  const auto& histogram = static_cast<const Histogram&>(*step.statistic);
  const WideTraits& traits = histogram.traits();
  const WideWork work =
      WorkOf(commands, step, std::max(kLeastHistogramPartSamples, traits.worthwhile_samples));
  HistogramTask task{.work = work, .bins = histogram.bins(), .weighted = histogram.weighted()};
  if (task.bins.spacing == Bins::kGiven) {
    task.bins.edges =
        reinterpret_cast<const double*>(commands.Borrow(task.bins.edges, traits.bytes()));
  }
  const int64_t blocks = work.cells * work.parts;
  task.parts = work.parts == 1 ? work.states : commands.Scratch(blocks * traits.bytes());
  launches.gathers.Add(
      task, blocks,
      kHistogramStagingBytes + (work.words <= kSharedHistogramWords ? traits.bytes() : 0));
  if (work.parts > 1) launches.merges.Add(task, CeilDiv(work.cells * work.words, kBlockThreads), 0);
}

void AddTopK(CommandList& commands, const WideStep& step, WideLaunches<TopKTask>& launches) {
  const auto& top = static_cast<const TopK&>(*step.statistic);
  const WideWork work = WorkOf(commands, step, kTopKPartSamples);
  const int64_t blocks = work.cells * work.parts;
  const int64_t kept = std::min<int64_t>(top.k(), work.part_samples);
  constexpr int64_t kSampleBytes = sizeof(RankedSample);
  const TopKTask task{
      .work = work,
      .ranking = top.ranking(),
      .k = top.k(),
      .padded_samples = static_cast<int32_t>(std::bit_ceil<uint32_t>(work.part_samples)),
      .kept = static_cast<int32_t>(kept),
      .leaders = reinterpret_cast<RankedSample*>(commands.Scratch(blocks * kept * kSampleBytes)),
      .counts = reinterpret_cast<int32_t*>(commands.Scratch(blocks * int64_t{sizeof(int32_t)}))};
  launches.gathers.Add(task, blocks, task.padded_samples * kSampleBytes);
  launches.merges.Add(task, blocks, 0);
}

struct CovarianceLaunches : WideLaunches<CovarianceTask> {
  TaskList<CovarianceTask> weights;
  TaskList<CovarianceTask> means;
};

void AddCovariance(CommandList& commands, const WideStep& step, CovarianceLaunches& launches) {
  const WideTraits& traits = step.statistic->traits();
  const WideWork work =
      WorkOf(commands, step, std::max(kLeastCovariancePartSamples, traits.worthwhile_samples));
  const auto doubles = [&](int64_t count) {
    return count == 0
               ? nullptr
               : reinterpret_cast<double*>(commands.Scratch(count * int64_t{sizeof(double)}));
  };
  using State = CovarianceState<std::byte>;
  const int64_t weights = WeighsSamples(step) ? step.cells * step.samples : 0;
  const int64_t merged = work.parts > 1 ? step.cells * State::Products(traits.variables) : 0;
  const CovarianceTask task{
      .work = work,
      .variables = static_cast<int32_t>(traits.variables),
      .mean_columns =
          std::min(static_cast<int32_t>(std::bit_ceil<uint64_t>(traits.variables)), kMeanColumns),
      .samples = step.samples,
      .weights = doubles(weights),
      .parts = doubles(merged * work.parts)};
  const int64_t squares = State::Products(CeilDiv(traits.variables, kProductSide));
  launches.weights.Add(task, CeilDiv(weights, kBlockThreads), 0);
  launches.means.Add(task, step.cells * CeilDiv(traits.variables, task.mean_columns),
                     kMeansSharedBytes);
  launches.gathers.Add(task, step.cells * work.parts * squares, kProductsSharedBytes);
  launches.merges.Add(task, CeilDiv(merged, kBlockThreads), 0);
}

}  // namespace

void AddWideSteps(CommandList& commands) {
  WideLaunches<HistogramTask> histograms;
  WideLaunches<TopKTask> tops;
  CovarianceLaunches covariances;
  for (const WideStep& step : commands.stage().wide_steps) {
    // clang-format off
    switch (step.statistic->traits().family) {
      case WideFamily::kHistogram: AddHistogram(commands, step, histograms); break;
      case WideFamily::kTopK: AddTopK(commands, step, tops); break;
      case WideFamily::kCovariance: AddCovariance(commands, step, covariances); break;
      case WideFamily::kQuantileSketch:  // The engine runs it on the CPU.
      case WideFamily::kEnd: Unreachable();
    }
    // clang-format on
  }
  commands.AddLaunch("launch the histogram kernel", histograms.gathers, LaunchHistogram);
  commands.AddLaunch("launch the merge of histograms", histograms.merges, LaunchHistogramMerge);
  commands.AddLaunch("launch the top-k kernel", tops.gathers, LaunchTopK);
  commands.AddLaunch("launch the merge of top-k", tops.merges, LaunchTopKMerge);
  commands.AddLaunch("launch the weighing of samples", covariances.weights, LaunchSampleWeights);
  commands.AddLaunch("launch the kernel of means", covariances.means, LaunchMeans);
  commands.AddLaunch("launch the kernel of products", covariances.gathers, LaunchProducts);
  commands.AddLaunch("launch the merge of products", covariances.merges, LaunchProductsMerge);
}

}  // namespace tdreduce::gpu
