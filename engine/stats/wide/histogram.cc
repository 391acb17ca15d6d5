#include "engine/stats/wide/histogram.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "engine/stats/compensated.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"

namespace tdreduce {
namespace {

// Rounding makes neighbouring edges equal first where they are largest, which is at one end. So
// only this many at each end are checked.
constexpr int32_t kCheckedEdges = 1024;
constexpr int64_t kWorthwhileSamplesPerBin = 4;

int32_t BinCountOf(const Reduction& reduction) {
  const int64_t given = std::ssize(reduction.edges) - 1;
  return static_cast<int32_t>(given > 0 ? given : reduction.bins.value_or(kDefaultBins));
}

absl::Status CheckEdges(std::span<const double> edges) {
  if (edges.size() < 2) return Invalid("there is only one edge; a bin needs two");
  for (size_t i = 1; i < edges.size(); ++i) {
    if (edges[i - 1] < edges[i]) continue;
    return Invalid("the edges must increase, but edge ", i - 1, " is ", edges[i - 1], " and edge ",
                   i, " is ", edges[i]);
  }
  return absl::OkStatus();
}

// Where GCC 12 vectorises two of these, it leaves out the rounding unless the float is volatile.
double RoundedToFloat(double x) {
  const volatile auto rounded = static_cast<float>(x);
  return rounded;
}

double EdgeOf(const Bins& bins, int32_t i) {
  return bins.has_float32_edges() ? RoundedToFloat(bins.Edge<float>(i)) : bins.Edge<double>(i);
}

absl::StatusOr<Bins> EqualBins(Bins::Spacing spacing, int32_t count, double low, double high) {
  if (spacing == Bins::kFloat64 && std::isinf(high - low)) {
    return Bins{Bins::kHalved, count, low, high, low / 2, (high / 2 - low / 2) / count};
  }
  if (spacing == Bins::kFloat32 && std::isinf(static_cast<float>(high - low))) {
    spacing = Bins::kRounded;
  }
  const auto computed = [&](double x) -> double {
    return spacing == Bins::kFloat32 ? RoundedToFloat(x) : x;
  };
  const auto stored = [&](double x) -> double {
    return spacing == Bins::kFloat64 ? x : RoundedToFloat(x);
  };
  const double margin = low == high ? 0.5 : 0;
  const double start = computed(low - margin);
  const double stop = computed(high + margin);
  const double step = computed(computed(stop - start) / count);
  const Bins bins{spacing, count, stored(start), stored(stop), start, step};

  const char* const dtype = spacing == Bins::kFloat64 ? "float64" : "float32";
  if (std::isinf(bins.first) || std::isinf(bins.last)) {
    return Invalid("the range from ", low, " to ", high, " is too wide for ", dtype, " edges");
  }
  for (int32_t i = 0; i < std::min(count, kCheckedEdges); ++i) {
    if (EdgeOf(bins, i) < EdgeOf(bins, i + 1) &&
        EdgeOf(bins, count - i - 1) < EdgeOf(bins, count - i))
      continue;
    return Invalid("the range from ", low, " to ", high, " is too narrow for ", count,
                   " bins: their ", dtype, " edges would not increase; give fewer bins or a wider ",
                   "range");
  }
  return bins;
}

// Equal bins over a range that is widened until their edges, of type Real, differ.
template <class Real>
absl::StatusOr<Bins> WidenedBins(Bins::Spacing spacing, int32_t count, double low, double high) {
  using Limits = std::numeric_limits<Real>;
  const double most = Limits::max();
  double margin = std::max(-low, high) * Limits::epsilon() + Limits::denorm_min();
  while (true) {
    absl::StatusOr<Bins> bins =
        EqualBins(spacing, count, std::max(low - margin, -most), std::min(high + margin, most));
    if (bins.ok() || margin > most) return bins;
    margin *= 2;
  }
}

template <class Count>
void AddCounts(std::byte* state, const std::byte* other, int32_t bins) {
  auto* const ours = reinterpret_cast<Count*>(state);
  const auto* const theirs = reinterpret_cast<const Count*>(other);
  for (int32_t i = 0; i < bins; ++i) ours[i] += theirs[i];
}

}  // namespace

absl::Status Histogram::CheckOptions(const Reduction& reduction) {
  const bool given = !reduction.edges.empty();
  if (given && (reduction.bins || reduction.range)) {
    return Invalid("the edges are given, so a number of bins and a range do not apply");
  }
  const int64_t count = given ? std::ssize(reduction.edges) - 1 : reduction.bins.value_or(1);
  if (count > kMaxBins) return TooLarge("there are ", count, " bins; the limit is ", kMaxBins);
  if (given) return CheckEdges(reduction.edges);
  if (count < 1) return Invalid("bins is ", count, "; expected 1 or more");
  if (NeedsRange(reduction)) return absl::OkStatus();
  const auto [low, high] = reduction.range.value_or(Interval());
  if (std::isfinite(low) && std::isfinite(high) && low <= high) return absl::OkStatus();
  return Invalid("the range is from ", low, " to ", high,
                 "; expected two finite numbers, the lower first");
}

bool Histogram::SpansFinite(const Reduction& reduction) {
  return reduction.range == Interval{-kInfinity, kInfinity};
}

// Equal edges are float32 for floats that fit it. The exception is a given range across leaves: a
// stream gathers each leaf's counts before the dtypes of the others are known.
DType Histogram::EdgeDType(const Reduction& reduction, DType input) {
  const bool follows_input =
      NeedsRange(reduction) || (reduction.edges.empty() && !reduction.across_leaves);
  return follows_input && IsFloat(input) && FitsFloat32(input) ? DType::kFloat32 : DType::kFloat64;
}

Histogram::Made Histogram::Make(std::shared_ptr<const Reduction> reduction, DType input,
                                bool weighted) {
  const bool narrow = EdgeDType(*reduction, input) == DType::kFloat32;
  Bins bins{narrow ? Bins::kRounded : Bins::kFloat64, BinCountOf(*reduction)};
  if (const std::vector<double>& edges = reduction->edges; !edges.empty()) {
    bins = {Bins::kGiven, bins.count, edges.front(), edges.back(), 0, 0, edges.data()};
  } else if (!NeedsRange(*reduction)) {
    const auto [low, high] = reduction->range.value_or(Interval());
    TDREDUCE_ASSIGN_OR_RETURN(bins, EqualBins(bins.spacing, bins.count, low, high));
  }
  return std::make_shared<Histogram>(std::move(reduction), bins, weighted);
}

// NumPy computes the edges in the dtype of the range's ends, which here is the data's.
Histogram::Made Histogram::Spanning(double low, double high) const {
  Bins::Spacing spacing = bins_.spacing;
  if (low > high) {
    low = 0;
    high = 1;
  } else if (!std::isfinite(low) || !std::isfinite(high)) {
    return Invalid("the data ranges from ", low, " to ", high,
                   ", which is not finite; give a range",
                   std::isnan(low) ? ", or set skip_nan" : "");
  } else if (spacing == Bins::kRounded) {
    spacing = Bins::kFloat32;
  }
  absl::StatusOr<Bins> bins = EqualBins(spacing, bins_.count, low, high);
  if (!bins.ok() && SpansFinite(*reduction_)) {
    bins = bins_.has_float32_edges() ? WidenedBins<float>(spacing, bins_.count, low, high)
                                     : WidenedBins<double>(spacing, bins_.count, low, high);
  }
  if (!bins.ok()) return bins.status();
  return std::make_shared<Histogram>(reduction_, *bins, weighted_);
}

Histogram::Histogram(std::shared_ptr<const Reduction> reduction, const Bins& bins, bool weighted)
    : WideStatistic({.family = WideFamily::kHistogram,
                     .words = bins.count + 1,
                     .worthwhile_samples = kWorthwhileSamplesPerBin * bins.count}),
      reduction_(std::move(reduction)),
      bins_(bins),
      weighted_(weighted) {}

std::string Histogram::Describe() const {
  return absl::StrCat("a histogram of ", bins_.count, " bins");
}

void Histogram::Merge(std::byte* state, const std::byte* other, const WideStatistic& /*origin*/,
                      Relocation /*relocate*/) const {
  (weighted_ ? AddCounts<double> : AddCounts<int64_t>)(state, other, bins_.count);
}

Shape Histogram::ResultShape(const Reduction& reduction) const {
  return {bins_.count + (reduction.op == Op::kHistogramBinEdges ? 1 : 0)};
}

void Histogram::Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                         std::byte* results) const {
  if (reduction.op == Op::kHistogramBinEdges) {
    for (int32_t i = 0; i <= bins_.count; ++i) StoreElement(dtype, results, i, EdgeOf(bins_, i));
    return;
  }
  VisitDType(dtype, [&]<class T>(T) {
    const auto store = [&]<class Count>(const Count* counts) {
      std::transform(counts, counts + bins_.count, reinterpret_cast<T*>(results), Narrow<T, Count>);
    };
    weighted_ ? store(reinterpret_cast<const double*>(state))
              : store(reinterpret_cast<const int64_t*>(state));
  });
}

std::vector<WideField> Histogram::Fields() const {
  return {{"counts", weighted_ ? DType::kFloat64 : DType::kInt64, {bins_.count}}};
}

bool Histogram::IsPlausible(const std::byte* state, const StateOrigin& origin) const {
  if (weighted_) {
    return std::ranges::all_of(std::span(reinterpret_cast<const double*>(state), bins_.count),
                               [](double weight) { return weight >= 0; });
  }
  int64_t left = origin.samples;
  return std::ranges::all_of(std::span(reinterpret_cast<const int64_t*>(state), bins_.count),
                             [&](int64_t count) { return count >= 0 && (left -= count) >= 0; });
}

}  // namespace tdreduce
