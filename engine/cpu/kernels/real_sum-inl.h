// The accumulator of floating-point sums.
#if defined(TDREDUCE_CPU_REAL_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_REAL_SUM_INL_H_
#undef TDREDUCE_CPU_REAL_SUM_INL_H_
#else
#define TDREDUCE_CPU_REAL_SUM_INL_H_
#endif

#include "engine/cpu/simd/lanes-inl.h"
#include "engine/stats/sum.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

// Sums of values, magnitudes or squares, in float64. Floats have bits and range to spare there;
// doubles are compensated, and run again at another scale if they overflow or underflow.
// Only with kNorm does the loop ask for its term: that branch costs columns up to a quarter.
template <class T, bool kWeighted, bool kNorm>
struct RealSum : AccumulatorBase<Sum, T, double, kWeighted> {
  using V = Vector<double>;
  static constexpr bool kWide = std::is_same_v<T, double>;
  enum : uint8_t { kHigh, kLow, kScale };
  static constexpr int kSlots = kWide ? 3 : 1;
  static constexpr int kMaxPasses = kWide ? Sum::MaxPasses(kWeighted) : 1;
  static constexpr bool kStopsAtNaN = kWide;

  RealSum(const Statistic& statistic, int pass) : rescaled(pass > 0), term(statistic.term) {}

  void Start(V* slots, V /*first*/) const {
    if constexpr (kWide) slots[kScale] = Splat<double>(1);
  }

  void Reset(V* slots) const {
    slots[kHigh] = Splat<double>(0);
    if constexpr (kWide) slots[kLow] = Splat<double>(0);
  }

  void Add(V* slots, const auto& batch) const {
    V x = batch.KeptOrZero(batch.x);
    const bool squares = kNorm && term == Term::kSquare;
    if (kNorm && !squares) x = hn::Abs(x);
    if constexpr (kWide) {
      // A product with a subnormal takes 100 cycles on Intel processors; a sum does not.
      if (rescaled) x = x * slots[kScale];
      Accumulate<true>(slots[kHigh], slots[kLow], squares ? batch.Weigh(x) * x : batch.Weigh(x));
    } else {
      slots[kHigh] = squares ? hn::MulAdd(batch.Weigh(x), x, slots[kHigh])
                             : AddByMultiplier(slots[kHigh], batch.Weigh(x));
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

  bool Refine(double* lane, double count) const {
    if (count == 0) return false;
    const int exponent = ExponentFor(lane[kScale]);
    const int better = Sum::Rescale(lane[kHigh] + lane[kLow], term, kWeighted, exponent);
    lane[kScale] = ScaleFor(better);
    return better != exponent;
  }

  Sum::State Finish(const double* lane, double count, Origin) const {
    if constexpr (!kWide) return {{lane[kHigh]}, count};
    return Sum::FromLoop({lane[kHigh], lane[kLow]}, count, ExponentFor(lane[kScale]), term);
  }

  bool rescaled;
  Term term;
};

template <class T, bool kWeighted>
using ValueSum = RealSum<T, kWeighted, false>;
template <class T, bool kWeighted>
using NormSum = RealSum<T, kWeighted, true>;

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
