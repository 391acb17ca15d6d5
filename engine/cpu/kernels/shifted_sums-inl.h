// The accumulator of moments.
#if defined(TDREDUCE_CPU_SHIFTED_SUMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_SHIFTED_SUMS_INL_H_
#undef TDREDUCE_CPU_SHIFTED_SUMS_INL_H_
#else
#define TDREDUCE_CPU_SHIFTED_SUMS_INL_H_
#endif

#include "engine/cpu/simd/lanes-inl.h"
#include "engine/stats/moments.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

// Sums of d and d^2 for d = x - shift. For floats the first element is nearly always a good enough
// shift, so one pass does; doubles mostly run a second pass, in cache, around the mean of the
// first.
template <class T, bool kWeighted>
struct ShiftedSums : AccumulatorBase<Moments, T, double, kWeighted> {
  using V = Vector<double>;
  static constexpr bool kWide = std::is_same_v<T, double>;
  enum : uint8_t { kShift, kSum, kSquares, kSumLow, kSquaresLow, kScale };
  static constexpr int kSlots = kWide ? 6 : 3;
  static constexpr int kMaxPasses = Moments::kMaxPasses;
  static constexpr bool kReadsResiduals = kWide;

  ShiftedSums(const Statistic&, int /*pass*/) {}

  void Start(V* slots, V first) const {
    // An element that is left out may be anything.
    slots[kShift] = kWeighted ? Splat<double>(0) : first;
    if constexpr (kWide) slots[kScale] = Splat<double>(1);
  }

  void Reset(V* slots) const {
    slots[kSum] = slots[kSquares] = Splat<double>(0);
    if constexpr (kWide) slots[kSumLow] = slots[kSquaresLow] = Splat<double>(0);
  }

  void Add(V* slots, const auto& batch) const {
    if constexpr (kWide) {
      const V d = batch.KeptOrZero(hn::MulSub(batch.x, slots[kScale], slots[kShift]) +
                                   batch.residual * slots[kScale]);
      Accumulate<true>(slots[kSum], slots[kSumLow], batch.Weigh(d));
      Accumulate<true>(slots[kSquares], slots[kSquaresLow], batch.Weigh(d) * d);
    } else {
      const V d = batch.KeptOrZero(batch.x - slots[kShift]);
      slots[kSum] = AddByMultiplier(slots[kSum], batch.Weigh(d));
      slots[kSquares] = hn::MulAdd(batch.Weigh(d), d, slots[kSquares]);
    }
  }

  void Combine(V* slots, const V* other) const {
    if constexpr (kWide) {
      Accumulate<true>(slots[kSum], slots[kSumLow], other[kSum]);
      slots[kSumLow] = slots[kSumLow] + other[kSumLow];
      Accumulate<true>(slots[kSquares], slots[kSquaresLow], other[kSquares]);
      slots[kSquaresLow] = slots[kSquaresLow] + other[kSquaresLow];
    } else {
      slots[kSum] = slots[kSum] + other[kSum];
      slots[kSquares] = slots[kSquares] + other[kSquares];
    }
  }

  static Moments::Loop LoopOf(const double* lane, double count) {
    if constexpr (!kWide) return {count, lane[kShift], lane[kSum], {lane[kSquares]}};
    return {count,
            lane[kShift],
            lane[kSum] + lane[kSumLow],
            {lane[kSquares], lane[kSquaresLow]},
            ExponentFor(lane[kScale])};
  }

  bool Refine(double* lane, double count) const {
    Moments::Loop loop = LoopOf(lane, count);
    if (!Moments::Refine(loop, kWide ? Moments::kPreciseSlack : Moments::kNarrowSlack, kWide)) {
      return false;
    }
    lane[kShift] = loop.shift;
    if constexpr (kWide) lane[kScale] = ScaleFor(loop.exponent);
    return true;
  }

  Moments::State Finish(const double* lane, double count, Origin) const {
    return Moments::FromLoop(LoopOf(lane, count));
  }
};

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
