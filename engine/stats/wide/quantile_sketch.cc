#include "engine/stats/wide/quantile_sketch.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/stats/quantile.h"
#include "engine/stats/wide/fill.h"
#include "engine/tensor/element.h"

namespace tdreduce {
namespace {

using Knot = QuantileSketch::Knot;
using Knots = std::span<const Knot>;

// A knot whose rank is sure is preferred to a nearer one whose rank is in doubt, by up to this
// fraction of the step between two shares. If every merge replaced the knots, their errors would
// add up over a long stream.
constexpr double kLoyalty = 0.6;

const QuantileSketch::State& SketchAt(const std::byte* state) {
  return *reinterpret_cast<const QuantileSketch::State*>(state);
}

Knots KnotsOf(const QuantileSketch::State& state) { return Knots(state.knots).first(state.count); }

template <class Visitor>
auto VisitOrder(DType order, Visitor visit) {
  if (order == DType::kFloat64) return visit(double{});
  return order == DType::kInt64 ? visit(int64_t{}) : visit(uint64_t{});
}

// How far `x` lies from `low` to `high`, from 0 to 1.
template <class T>
double FractionBetween(T low, T x, T high) {
  const auto from_low = [low](T to) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<double>(static_cast<uint64_t>(to) - static_cast<uint64_t>(low));
    } else {
      return to / 2 - low / 2;
    }
  };
  const double fraction = from_low(x) / from_low(high);
  return fraction > 0 ? std::min(fraction, 1.0) : 0;
}

// One side of a merge, as it is passed in ascending order.
template <class T>
class KnotCursor {
 public:
  explicit KnotCursor(Knots knots)
      : first_(knots.data()), next_(first_), end_(first_ + knots.size()) {}

  bool done() const { return next_ == end_; }
  T value() const { return std::bit_cast<T>(next_->bits); }

  Knot Take() {
    const Knot knot{next_->bits, next_->weight, next_->gap - std::exchange(passed_, 0)};
    ++next_;
    return knot;
  }

  // Places a knot of the other side in our gap, whose weight is taken to be spread evenly.
  QuantileSketch::Candidate Pass(Knot knot) {
    if (next_ == first_ || done() || next_->gap == 0) return {knot};
    const double fraction =
        FractionBetween(std::bit_cast<T>(next_[-1].bits), std::bit_cast<T>(knot.bits), value());
    const double passed = std::max(next_->gap * fraction, passed_);
    knot.gap += passed - std::exchange(passed_, passed);
    return {knot, next_->gap};
  }

 private:
  const Knot* const first_;
  const Knot* next_;
  const Knot* const end_;
  double passed_ = 0;  // Of the next knot's gap.
};

// Merges two lists of knots into candidates in ascending order, one for each distinct value.
// Returns the end of what it writes.
template <class T>
QuantileSketch::Candidate* Interleave(Knots ours, Knots theirs, QuantileSketch::Candidate* merged) {
  for (KnotCursor<T> a(ours), b(theirs); !a.done() || !b.done();) {
    if (b.done() || (!a.done() && a.value() < b.value())) {
      *merged++ = b.Pass(a.Take());
    } else if (a.done() || b.value() < a.value()) {
      *merged++ = a.Pass(b.Take());
    } else {
      const Knot own = a.Take();
      const Knot same = b.Take();
      *merged++ = {{own.bits, own.weight + same.weight, own.gap + same.gap}};
    }
  }
  return merged;
}

// The knots of a pooled leaf in the promoted dtype. That can round large integers to equal values,
// whose knots become one.
std::vector<Knot> PromotedKnots(Knots knots, DType from, DType to) {
  std::vector<Knot> promoted;
  for (Knot knot : knots) {
    knot.bits = VisitOrder(from, [&]<class T>(T) {
      const auto value = std::bit_cast<T>(knot.bits);
      return to == DType::kFloat64 ? std::bit_cast<uint64_t>(static_cast<double>(value))
                                   : Narrow<uint64_t>(value);
    });
    if (!promoted.empty() && promoted.back().bits == knot.bits) {
      promoted.back().weight += knot.gap + knot.weight;
    } else {
      promoted.push_back(knot);
    }
  }
  return promoted;
}

// The samples that some knots stand for, each spread over as much of the running weight as it has.
template <class T>
class SketchedSamples {
 public:
  explicit SketchedSamples(Knots knots) : knots_(knots) {
    ends_.reserve(knots.size());
    Compensated running;
    for (const Knot& knot : knots) {
      running = running + Compensated{knot.gap} + Compensated{knot.weight};
      ends_.push_back(running.value());
    }
  }

  void Store(double q, Interpolation interpolation, DType dtype, std::byte* results,
             int64_t index) const {
    const double total = ends_.back();
    if (interpolation == Interpolation::kInvertedCdf || !(total >= 0.5 && total < 0x1p52)) {
      const T element = q == 1 ? ValueOf(knots_.size() - 1) : NearestTo(WeightToReach(q, total));
      return StoreElement(dtype, results, index, element);
    }
    const Ranks ranks = RanksOf(q, std::llround(total), interpolation);
    const auto middle_of = [](int64_t rank) { return static_cast<double>(rank) + 0.5; };
    if (interpolation != Interpolation::kLinear && interpolation != Interpolation::kMidpoint) {
      return StoreElement(dtype, results, index, NearestTo(middle_of(ranks.lower)));
    }
    const double lower = EstimateAt(middle_of(ranks.lower));
    const double upper = EstimateAt(middle_of(ranks.upper));
    StoreElement(dtype, results, index, Interpolate(lower, upper, ranks.fraction));
  }

 private:
  T ValueOf(size_t knot) const { return std::bit_cast<T>(knots_[knot].bits); }

  // The first knot that reaches the running weight, and if that lies in its gap, how far in.
  std::pair<size_t, double> Find(double running) const {
    const size_t knot = std::lower_bound(ends_.begin(), ends_.end() - 1, running) - ends_.begin();
    return {knot, knot == 0 ? kInfinity : running - ends_[knot - 1]};
  }

  T NearestTo(double running) const {
    const auto [knot, past] = Find(running);
    return ValueOf(past < knots_[knot].gap / 2 ? knot - 1 : knot);
  }

  double EstimateAt(double running) const {
    const auto [knot, past] = Find(running);
    const auto above = static_cast<double>(ValueOf(knot));
    const double gap = knots_[knot].gap;
    if (past >= gap + 0.5) return above;
    return Interpolate(static_cast<double>(ValueOf(knot - 1)), above, (past + 0.5) / (gap + 1));
  }

  const Knots knots_;
  std::vector<double> ends_;
};

}  // namespace

// Each share keeps the candidate nearest to it, with doubt counted as distance. So no gap grows
// much past two of the steps between shares.
void QuantileSketch::Keep(std::span<const Candidate> candidates, State& state) {
  const Candidate* const all = candidates.data();
  const int64_t size = std::ssize(candidates);
  int64_t count = 0;
  int64_t next = 0;  // The first candidate that is neither kept nor dropped.
  double end = 0;    // The running weight before it.
  const auto keep = [&](int64_t chosen) {
    double dropped = 0;
    for (; next < chosen; ++next) dropped += all[next].knot.gap + all[next].knot.weight;
    Knot& knot = state.knots[count++] = all[next++].knot;
    knot.gap += dropped;
    end += knot.gap + knot.weight;
  };
  if (size > kCapacity) {
    double total = 0;
    for (const Candidate& each : candidates) total += each.knot.gap + each.knot.weight;
    keep(0);
    keep(1);
    for (double last_target = 0; const double share : kShares) {
      const double target = share * total;
      const double most_doubt = kLoyalty * (target - std::exchange(last_target, target));
      int64_t best = next - 1;
      double least = std::max(target - end, 0.0) + std::min(all[best].doubt, most_doubt);
      double running = end;
      for (int64_t i = next; i < size - 1; ++i) {
        const double start = running + all[i].knot.gap;
        if (start - target >= least) break;
        running = start + all[i].knot.weight;
        const double cost = std::max(std::max(start - target, target - running), 0.0) +
                            std::min(all[i].doubt, most_doubt);
        best = cost < least ? i : best;
        least = std::min(least, cost);
      }
      if (best >= next) keep(best);
    }
    if (next < size - 1) keep(size - 2);
  }
  while (next < size) keep(next);
  state.count = count;
  std::fill(state.knots.begin() + count, state.knots.end(), Knot());
}

QuantileSketch::QuantileSketch(const Reduction& reduction, DType input)
    : WideStatistic({.family = WideFamily::kQuantileSketch,
                     .words = sizeof(State) / sizeof(uint64_t),
                     .worthwhile_samples = kSortedSamples,
                     .work_per_sample = 32,
                     .skip_nan = reduction.skip_nan && IsFloat(input),
                     .runs_on_gpu = false}),
      order_(SizeOf(input) == 8 ? input : DType::kFloat64) {}

bool QuantileSketch::SharesState(const WideStatistic& other) const {
  return traits() == other.traits() && order_ == static_cast<const QuantileSketch&>(other).order_;
}

void QuantileSketch::Merge(std::byte* state, const std::byte* other, const WideStatistic& origin,
                           Relocation /*relocate*/) const {
  State& ours = *reinterpret_cast<State*>(state);
  ours.seen_nan |= SketchAt(other).seen_nan;
  Knots theirs = KnotsOf(SketchAt(other));
  std::vector<Knot> promoted;
  if (const DType from = static_cast<const QuantileSketch&>(origin).order_; from != order_) {
    theirs = promoted = PromotedKnots(theirs, from, order_);
  }
  if (ours.count == 0) {
    ours.count = std::ranges::copy(theirs, ours.knots.begin()).out - ours.knots.begin();
  } else if (!theirs.empty()) {
    std::vector<Candidate> merged(ours.count + theirs.size());
    Candidate* const end = VisitOrder(
        order_, [&]<class T>(T) { return Interleave<T>(KnotsOf(ours), theirs, merged.data()); });
    Keep({merged.data(), end}, ours);
  }
}

Shape QuantileSketch::ResultShape(const Reduction& reduction) const {
  return reduction.quantiles.empty() ? Shape() : Shape{std::ssize(reduction.quantiles)};
}

void QuantileSketch::Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                              std::byte* results) const {
  const State& sketch = SketchAt(state);
  const double only = reduction.q.value_or(0.5);
  const std::span<const double> quantiles =
      reduction.quantiles.empty() ? std::span(&only, 1) : std::span(reduction.quantiles);
  if (sketch.count == 0 || sketch.seen_nan != 0) {
    const bool fills = reduction.fill_value && sketch.seen_nan == 0;
    for (int64_t i = 0; i < std::ssize(quantiles); ++i) {
      StoreFill(dtype, results, i, fills ? reduction.fill_value : FillValue(kNaN));
    }
    return;
  }
  const Interpolation interpolation = reduction.interpolation.value_or(Interpolation::kLinear);
  VisitOrder(order_, [&]<class T>(T) {
    const SketchedSamples<T> samples(KnotsOf(sketch));
    for (int64_t i = 0; i < std::ssize(quantiles); ++i) {
      samples.Store(quantiles[i], interpolation, dtype, results, i);
    }
  });
}

bool QuantileSketch::IsComplete(const std::byte* state) const { return SketchAt(state).count > 0; }

std::vector<WideField> QuantileSketch::Fields() const {
  return {{"count", DType::kInt64, {}},
          {"seen_nan", DType::kInt64, {}, 1},
          {"values", order_, {kCapacity}, 2, 3},
          {"weights", DType::kFloat64, {kCapacity}, 3, 3},
          {"gaps", DType::kFloat64, {kCapacity}, 4, 3}};
}

bool QuantileSketch::IsPlausible(const std::byte* state, const StateOrigin& origin) const {
  const State& sketch = SketchAt(state);
  const bool is_float = IsFloat(origin.leaf_dtype);
  if (sketch.count < 0 || sketch.count > kCapacity) return false;
  if (sketch.seen_nan != 0 && (sketch.seen_nan != 1 || !is_float)) return false;
  const Knots knots = KnotsOf(sketch);
  const bool is_valid = VisitOrder(order_, [&]<class T>(T) {
    const auto value_of = [](const Knot& knot) { return std::bit_cast<T>(knot.bits); };
    const double most = is_float || std::is_integral_v<T> ? kInfinity : 0x1p32;
    return std::ranges::adjacent_find(knots, std::greater_equal(), value_of) == knots.end() &&
           std::ranges::all_of(knots, [&](const Knot& knot) {
             return std::fabs(static_cast<double>(value_of(knot))) <= most && knot.weight > 0 &&
                    knot.gap >= 0;
           });
  });
  double total = 0;
  for (const Knot& knot : knots) total += knot.gap + knot.weight;
  // Merges round the gaps, so the total may pass the number of samples by a little.
  const double most = origin.weighted ? 0x1p960 : static_cast<double>(origin.samples) * 1.001;
  return is_valid && total <= most && (knots.empty() || knots.front().gap == 0);
}

}  // namespace tdreduce
