#include "engine/plan/wide.h"

#include <algorithm>
#include <cstring>

#include "engine/stats/wide/covariance.h"
#include "engine/stats/wide/histogram.h"
#include "engine/stats/wide/quantile_sketch.h"
#include "engine/stats/wide/top_k.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce {

WideDims WideDimsOf(const Reduction& reduction) {
  if (reduction.op == Op::kHistogramBinEdges) return WideDims::kAlone;
  if (Takes(reduction.op, OpInfo::kK)) return WideDims::kInPlace;
  return reduction.quantiles.empty() ? WideDims::kLast : WideDims::kFirst;
}

absl::StatusOr<std::shared_ptr<const WideStatistic>> MakeWideStatistic(
    const std::shared_ptr<const Reduction>& reduction, DType input, const Shape& shape,
    DimSet reduced, bool weighted) {
  if (Takes(reduction->op, OpInfo::kBins)) return Histogram::Make(reduction, input, weighted);
  if (Takes(reduction->op, OpInfo::kK)) return std::make_shared<TopK>(*reduction, input);
  if (reduction->approx) return std::make_shared<QuantileSketch>(*reduction, input);
  TDREDUCE_RETURN_IF_ERROR(Covariance::CheckLeaf(reduction->op, shape, reduced));
  return std::make_shared<Covariance>(*reduction, input, shape, reduced);
}

absl::Status CheckWideWeights(const WideStatistic& statistic, const Broadcast& weights,
                              const WeightRange& range) {
  if (!weights.present()) return absl::OkStatus();
  const WideTraits& traits = statistic.traits();
  if (traits.variables > 1 && !weights.runs.empty() && weights.runs.back().stride != 0) {
    return Invalid("the weights lie along the last dim, which has the variables; a covariance ",
                   "takes one weight for each sample");
  }
  // A sketch does not rescale its weights. Up to about 2^900, kMaxElements of them have a finite
  // total.
  constexpr int kMaxSketchExponent = 900;
  if (traits.family == WideFamily::kQuantileSketch && range.exponent() > kMaxSketchExponent) {
    return Invalid("with approx, weights must be below 1e270; rescale them");
  }
  return absl::OkStatus();
}

bool WeighsSamples(const WideStep& step) {
  return step.statistic->traits().skip_nan ||
         std::ranges::any_of(step.sources, [](const StepSource& source) {
           return source.mask.present() || source.weights.present();
         });
}

namespace {

// Copies one cell's results to their places, counted from its `first`.
void Spread(const std::byte* results, const Layout& layout, DType dtype, std::byte* first) {
  const Run inner = layout.reduced.back();
  VisitDType(dtype, [&]<class T>(T) {
    for (int64_t done = 0; done < layout.samples; done += inner.size) {
      std::byte* const run = first + OffsetOf(layout.reduced, done) * sizeof(T);
      for (int64_t i = 0; i < inner.size; ++i) {
        std::memcpy(run + i * inner.stride * sizeof(T), results + (done + i) * sizeof(T),
                    sizeof(T));
      }
    }
  });
}

}  // namespace

void WriteWideSink(const WideSink& sink, const WideStatistic& statistic, const std::byte* states,
                   const Layout& layout, DType dtype, std::byte* room, std::byte* output) {
  const int64_t state_bytes = statistic.traits().bytes();
  const int64_t size = SizeOf(dtype);
  const bool in_place = layout.samples == 1 || layout.reduces_innermost();
  for (int64_t cell = 0; cell < layout.cells; ++cell) {
    const std::byte* const state = states + cell * state_bytes;
    std::byte* const first = output + OffsetOf(layout.kept, cell) * size;
    switch (sink.kind) {
      case WideSink::kState:
        std::memcpy(first, state, state_bytes);
        break;
      case WideSink::kIsComplete:
        *first = static_cast<std::byte>(statistic.IsComplete(state));
        break;
      case WideSink::kResults:
        statistic.Finalize(state, *sink.reduction, dtype, in_place ? first : room);
        if (!in_place) Spread(room, layout, dtype, first);
        break;
    }
  }
}

}  // namespace tdreduce
