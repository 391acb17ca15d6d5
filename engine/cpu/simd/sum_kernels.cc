#include <limits>

#include "engine/cpu/kernel.h"
#include "engine/stats/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd/sum_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/drivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Sums of values, magnitudes or squares, in float64. Floats have bits and range to spare there;
// doubles are compensated, and run again at another scale if they overflow or underflow.
template <class T, bool kWeighted, bool kSquares>
struct RealSum : AccumulatorBase<Sum, T, double, kWeighted> {
  using V = Vector<double>;
  static constexpr bool kWide = std::is_same_v<T, double>;
  enum : uint8_t { kHigh, kLow, kScale };
  static constexpr int kSlots = kWide ? 3 : 1;
  static constexpr int kMaxPasses = kWide ? 2 : 1;

  RealSum(const Statistic& statistic, int /*pass*/)
      : term(statistic.term), magnitude(MagnitudeMask<double>(statistic)) {}

  void Start(V* slots, V /*first*/) const {
    if constexpr (kWide) slots[kScale] = Splat<double>(1);
  }

  void Reset(V* slots) const {
    slots[kHigh] = Splat<double>(0);
    if constexpr (kWide) slots[kLow] = Splat<double>(0);
  }

  void Add(V* slots, const auto& batch) const {
    V x = batch.KeptOrZero(kSquares ? batch.x : hn::And(batch.x, magnitude));
    if constexpr (kWide) {
      x = x * slots[kScale];
      Accumulate<true>(slots[kHigh], slots[kLow], kSquares ? batch.Weigh(x) * x : batch.Weigh(x));
    } else if constexpr (kSquares) {
      slots[kHigh] = hn::MulAdd(batch.Weigh(x), x, slots[kHigh]);
    } else {
      slots[kHigh] = slots[kHigh] + batch.Weigh(x);
    }
  }

  void Combine(V* slots, const V* other) const {
    if constexpr (kWide) {
      Accumulate<true>(slots[kHigh], slots[kLow], other[kHigh]);
      slots[kLow] = slots[kLow] + other[kLow];
    } else {
      slots[kHigh] = slots[kHigh] + other[kHigh];
    }
  }

  bool Refine(double* lane, double /*count*/) const {
    const int exponent = Sum::RescaleExponent(lane[kHigh] + lane[kLow], term);
    lane[kScale] = ScaleFor(exponent);
    return exponent != 0;
  }

  Sum::State Finish(const double* lane, double count, Origin) const {
    if constexpr (!kWide) return {{lane[kHigh]}, count};
    return Sum::FromLoop({lane[kHigh], lane[kLow]}, count, ExponentFor(lane[kScale]), term);
  }

  Term term;
  V magnitude;
};

template <class T, bool kWeighted>
using ValueSum = RealSum<T, kWeighted, false>;
template <class T, bool kWeighted>
using SquareSum = RealSum<T, kWeighted, true>;

// Counts elements that are not zero, or not finite: both are a bound on the magnitude's bits. The
// count fits the element's own type, so floats keep their full vector width.
template <class T, bool kWeighted>
struct Tally : AccumulatorBase<Sum, T, T, kWeighted> {
  using V = Vector<T>;
  using Bits = hwy::MakeSigned<T>;
  static constexpr int kSlots = 1;

  Tally(const Statistic& statistic, int /*pass*/)
      : bound(hn::BitCast(
            Tag<Bits>(),
            Splat<T>(statistic.term == Term::kIsNonzero ? 0 : std::numeric_limits<T>::max()))) {}

  void Reset(V* slots) const { slots[0] = Splat<T>(0); }
  void Add(V* slots, const auto& batch) const {
    const auto hit = hn::RebindMask(Tag<T>(), hn::BitCast(Tag<Bits>(), hn::Abs(batch.x)) > bound);
    slots[0] = slots[0] + hn::IfThenElseZero(hit, batch.weight);
  }
  void Combine(V* slots, const V* other) const { slots[0] = slots[0] + other[0]; }
  Sum::State Finish(const T* lane, double count, Origin) const { return {{lane[0]}, count}; }

  Vector<Bits> bound;
};

template <class T, bool kWeighted>
struct WrappingSum : AccumulatorBase<IntegerSum, T, T, kWeighted> {
  using V = Vector<T>;
  static constexpr int kSlots = 1;

  WrappingSum(const Statistic&, int /*pass*/) {}

  void Reset(V* slots) const { slots[0] = Splat<T>(0); }
  void Add(V* slots, const auto& batch) const { slots[0] = slots[0] + batch.KeptOrZero(batch.x); }
  void Combine(V* slots, const V* other) const { slots[0] = slots[0] + other[0]; }
  IntegerSum::State Finish(const T* lane, double /*count*/, Origin) const {
    return {static_cast<uint64_t>(lane[0]), 1};
  }
};

Kernel ChooseSumKernel(const Statistic& statistic, TileFormat format) {
  if (statistic.family == Family::kIntegerSum) return KernelOf<WrappingSum, int64_t>(format);
  if (statistic.term == Term::kSquare) return RealKernelOf<SquareSum>(format);
  if (statistic.term > Term::kSquare) return RealKernelOf<Tally>(format);
  return RealKernelOf<ValueSum>(format);
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseSumKernel);
Kernel SumKernel(const Statistic& statistic, TileFormat format) {
  return HWY_DYNAMIC_DISPATCH(ChooseSumKernel)(statistic, format);
}

}  // namespace tdreduce::cpu
#endif
