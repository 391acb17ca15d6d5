// The accumulator of floating-point extrema whose position is not wanted.
#if defined(TDREDUCE_CPU_EXTREME_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_EXTREME_INL_H_
#undef TDREDUCE_CPU_EXTREME_INL_H_
#else
#define TDREDUCE_CPU_EXTREME_INL_H_
#endif

#include <limits>

#include "engine/cpu/simd/lanes-inl.h"
#include "engine/stats/extremum.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

template <class T>
using ExtremumFamily = std::conditional_t<std::is_integral_v<T>, IntegerExtremum, Extremum>;

// Comparing needs no wider type, so floats keep their full vector width.
template <class T, bool kWeighted>
struct Comparer : AccumulatorBase<ExtremumFamily<T>, T, T, kWeighted> {
  static constexpr bool kReal = !std::is_integral_v<T>;
  static constexpr bool kStopsAtNaN = kReal;
  static constexpr T kLowest =
      kReal ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();

  explicit Comparer(const Statistic& statistic)
      : of_magnitudes(kReal && statistic.term == Term::kMagnitude),
        flip(Splat<T>(static_cast<T>(ExtremumFamily<T>::Orient(0, statistic)))) {}

  Vector<T> TermOf(Vector<T> x) const { return of_magnitudes ? hn::Abs(x) : x; }
  Vector<T> KeyOf(Vector<T> x) const { return hn::Xor(TermOf(x), flip); }

  bool of_magnitudes;
  Vector<T> flip;  // The key of 0 has exactly the bits that Orient flips.
};

// Keeps the element itself, which saves making a key of each.
template <class T, bool kWeighted>
struct RealExtreme : Comparer<T, kWeighted> {
  using Base = Comparer<T, kWeighted>;
  using V = Vector<T>;
  // What Min and Max do with NaN differs between processors, so it is tracked apart.
  enum : uint8_t { kBest, kSawNaN, kSlots };
  static constexpr T kQuietNaN = std::numeric_limits<T>::quiet_NaN();

  RealExtreme(const Statistic& statistic, int /*pass*/)
      : Base(statistic), smallest(statistic.smallest) {}

  V Worst() const { return Splat<T>(smallest ? -Base::kLowest : Base::kLowest); }
  V Better(V a, V b) const { return smallest ? hn::Min(a, b) : hn::Max(a, b); }

  void Reset(V* slots) const {
    slots[kBest] = Worst();
    slots[kSawNaN] = Splat<T>(0);
  }

  void Add(V* slots, const auto& batch) const {
    const V x = batch.KeptOr(this->TermOf(batch.x), Worst());
    slots[kBest] = Better(slots[kBest], x);
    slots[kSawNaN] = hn::IfThenElse(hn::IsNaN(x), x, slots[kSawNaN]);
  }

  void Combine(V* slots, const V* other) const {
    slots[kBest] = Better(slots[kBest], other[kBest]);
    slots[kSawNaN] = hn::Or(slots[kSawNaN], other[kSawNaN]);
  }

  // What Finish and Finalize would make of each lane.
  V ValueOf(const V* slots) const {
    return hn::IfThenElse(hn::IsNaN(slots[kSawNaN]), Splat<T>(kQuietNaN), slots[kBest]);
  }

  Extremum::State Finish(const T* lane, double /*count*/, Origin origin) const {
    const T best = lane[kSawNaN] != 0 ? kQuietNaN : lane[kBest];
    return {smallest ? -best : best, origin.first_sample};
  }

  bool smallest;
};

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
