#include "engine/cpu/kernels/kernel.h"
#include "engine/stats/pivoted_sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/kernels/pivoted_sum_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/drivers-inl.h"
#include "engine/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Finds the pivot in a first pass and sums the terms in a second. `Terms` gives
//   Key(x)               ordered so that the pivot has the largest
//   PivotOf(key)
//   Ratio(key, largest)  as the family's Ratio, for a finite pivot
template <class Terms, class T, bool kWeighted>
struct TwoPassSum : AccumulatorBase<typename Terms::Family, T, double, kWeighted> {
  using V = Vector<double>;
  // A logsumexp near 0 lives on the terms that the pivot's 1 would swallow.
  static constexpr bool kCompensated =
      std::is_same_v<T, double> || std::is_same_v<typename Terms::Family, LogSumExp>;
  enum : uint8_t { kLargest, kSawNaN, kHigh, kLow, kSlots };
  static constexpr int kMaxPasses = 2;
  static constexpr bool kSurveysFirst = true;
  static constexpr int kUnroll = Terms::kUnroll;

  TwoPassSum(const Statistic& statistic, int pass) : terms(statistic), summing(pass == 1) {}

  void Start(V* slots, V /*first*/) const {
    slots[kLargest] = Splat<double>(-kInfinity);
    slots[kSawNaN] = Splat<double>(0);
  }

  void Reset(V* slots) const { slots[kHigh] = slots[kLow] = Splat<double>(0); }

  void Add(V* slots, const auto& batch) const {
    const V key = batch.KeptOr(terms.Key(batch.x), Splat<double>(-kInfinity));
    if (summing) {
      Accumulate<kCompensated>(slots[kHigh], slots[kLow], terms.Ratio(key, slots[kLargest]));
    } else {
      slots[kLargest] = hn::Max(slots[kLargest], key);
      slots[kSawNaN] = hn::IfThenElse(hn::IsNaN(key), key, slots[kSawNaN]);
    }
  }

  void Combine(V* slots, const V* other) const {
    slots[kLargest] = hn::Max(slots[kLargest], other[kLargest]);
    slots[kSawNaN] = hn::Or(slots[kSawNaN], other[kSawNaN]);
    Accumulate<kCompensated>(slots[kHigh], slots[kLow], other[kHigh]);
    slots[kLow] = slots[kLow] + other[kLow];
  }

  bool Refine(double* /*lane*/, double /*count*/) const { return true; }

  typename Terms::Family::State Finish(const double* lane, double /*count*/, Origin) const {
    if (lane[kSawNaN] != 0) return {kNaN, {1}};
    // A pivot that settles the result by itself, such as infinity, leaves no meaningful total.
    const bool summed = lane[kHigh] >= 1;
    return {terms.PivotOf(lane[kLargest]),
            summed ? Compensated{lane[kHigh], lane[kLow]} : Compensated{1}};
  }

  Terms terms;
  bool summing;
};

struct ExponentialTerms {
  using Family = LogSumExp;
  static constexpr int kUnroll = HWY_TARGET == HWY_SCALAR ? 1 : 2;
  using V = Vector<double>;

  explicit ExponentialTerms(const Statistic&) {}

  static V Key(V x) { return x; }
  static double PivotOf(double key) { return key; }
  static V Ratio(V key, V largest) { return ExpOfNonPositive(key - largest); }
};

struct PowerTerms {
  using Family = PowerSum;
  static constexpr int kUnroll = 1;
  using V = Vector<double>;

  explicit PowerTerms(const Statistic& statistic) : p(statistic.p) {}

  V Key(V x) const { return hn::CopySign(x, Splat<double>(p)); }
  static double PivotOf(double key) { return std::fabs(key); }

  V Ratio(V key, V largest) const {
    const V x = hn::Abs(key);
    const V pivot = hn::Abs(largest);
    const V quotient = x / pivot;
    const auto matters = hn::And(IsPositiveAndFinite(x), IsPositiveAndFinite(pivot));
    const auto in_range =
        hn::And(quotient > Splat<double>(0x1p-1000), quotient < Splat<double>(0x1p1000));
    V logarithm = LogOfPositive(quotient);
    if (HWY_UNLIKELY(!hn::AllFalse(Tag<double>(), hn::AndNot(in_range, matters)))) {
      logarithm = hn::IfThenElse(in_range, logarithm, LogOfQuotient(x, pivot));
    }
    return hn::IfThenElseZero(matters, ExpOfNonPositive(logarithm * Splat<double>(p)));
  }

  static HWY_NOINLINE V LogOfQuotient(V a, V b) { return LogOfPositive(a) - LogOfPositive(b); }

  double p;
};

template <class T, bool kWeighted>
using ExponentialSum = TwoPassSum<ExponentialTerms, T, kWeighted>;
template <class T, bool kWeighted>
using PowersSum = TwoPassSum<PowerTerms, T, kWeighted>;

// Terms below a known pivot, good enough for float32. A NaN spreads through their total.
struct RoughTerms : AccumulatorBase<LogSumExp, float, double, false> {
  static constexpr int kSlots = 1;

  void Reset(V* slots) const { slots[0] = Splat<double>(0); }
  void Add(V* slots, const auto& batch) const {
    slots[0] = slots[0] + batch.KeptOrZero(ExpForFloat(batch.x - pivot));
  }
  void Combine(V* slots, const V* other) const { slots[0] = slots[0] + other[0]; }

  V pivot;
};

// A logsumexp is at least its pivot, whatever is merged with it later. So from this pivot on it
// cannot cancel, and the error of rough terms stays under a hundredth of a float32's ULP.
constexpr float kMinRoughPivot = 0.125;

constexpr Kernel kFloatLogSumExp = Driver<ExponentialSum<float, false>>::kernel();

HWY_FLATTEN void RoughRows(const Tile& given, const Statistic& statistic,
                           const Destination& destination) {
  constexpr int64_t kBlock = RowPass<RoughTerms>::kBlock;
  const Tile tile = given;
  LogSumExp::State states[kMaxTileRows];
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* values = Slots<RoughTerms>::At(tile, row, 0);
    const float pivot = tile.width >= kLanes<float> ? LargestOf(values, tile.width) : 0;
    if (!(pivot >= kMinRoughPivot && pivot < kInfinity)) {
      return kFloatLogSumExp.rows(tile, statistic, destination);
    }
    states[row].pivot = pivot;
  }
  StreamPrefetcher prefetcher = PrefetcherForRows(tile, kBlock);
  for (int64_t row = 0; row < tile.rows; ++row) {
    Slots<RoughTerms> slots{};
    SweepRow(RoughTerms{.pivot = Splat<double>(states[row].pivot)}, tile, row, tile.width,
             prefetcher, slots);
    const double total = hn::GetLane(slots.v[0]);
    states[row] = std::isnan(total) ? LogSumExp::State{kNaN, {1}}
                                    : LogSumExp::State{states[row].pivot, {total}};
  }
  Deliver<LogSumExp, /*kHot=*/false>(statistic, destination.ForRows(tile.rows),
                                     [&](int64_t row, Origin) { return states[row]; });
}

Kernel ChoosePivotedSumKernel(const Statistic& statistic, TileFormat format) {
  if (statistic.family != Family::kLogSumExp) return RealKernelOf<PowersSum>(format);
  Kernel kernel = RealKernelOf<ExponentialSum>(format);
  if (format.type == TileType::kFloat && !format.weighted) kernel.rows = &RoughRows;
  return kernel;
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChoosePivotedSumKernel);
Kernel PivotedSumKernel(const Statistic& statistic, TileFormat format) {
  return HWY_DYNAMIC_DISPATCH(ChoosePivotedSumKernel)(statistic, format);
}

}  // namespace tdreduce::cpu
#endif
