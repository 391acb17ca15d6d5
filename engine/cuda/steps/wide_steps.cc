#include <algorithm>
#include <bit>

#include "engine/cuda/kernels/wide.h"
#include "engine/cuda/steps/steps.h"
#include "engine/stats/wide/histogram.h"
#include "engine/stats/wide/top_k.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::gpu {
namespace {

constexpr int64_t kLeastHistogramPartSamples = 4096;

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

}  // namespace

void AddWideSteps(CommandList& commands) {
  WideLaunches<HistogramTask> histograms;
  WideLaunches<TopKTask> tops;
  for (const WideStep& step : commands.stage().wide_steps) {
    // clang-format off
    switch (step.statistic->traits().family) {
      case WideFamily::kHistogram: AddHistogram(commands, step, histograms); break;
      case WideFamily::kTopK: AddTopK(commands, step, tops); break;
      case WideFamily::kCovariance: case WideFamily::kQuantileSketch:
      case WideFamily::kEnd: Unreachable();
    }
    // clang-format on
  }
  commands.AddLaunch("launch the histogram kernel", histograms.gathers, LaunchHistogram);
  commands.AddLaunch("launch the merge of histograms", histograms.merges, LaunchHistogramMerge);
  commands.AddLaunch("launch the top-k kernel", tops.gathers, LaunchTopK);
  commands.AddLaunch("launch the merge of top-k", tops.merges, LaunchTopKMerge);
}

}  // namespace tdreduce::gpu
