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
      : dropped(Splat<T>(static_cast<T>(kReal && statistic.term == Term::kMagnitude ? -0.0 : 0.0))),
        flip(Splat<T>(static_cast<T>(ExtremumFamily<T>::Orient(0, statistic)))) {}

  // Two masks cost less than a branch for each option would.
  Vector<T> KeyOf(Vector<T> x) const { return hn::Xor(kReal ? hn::AndNot(dropped, x) : x, flip); }

  Vector<T> dropped;  // The sign bit, if magnitudes are compared.
  Vector<T> flip;     // The key of 0 has exactly the bits that Orient flips.
};

template <class T, bool kWeighted>
struct RealExtreme : Comparer<T, kWeighted> {
  using Base = Comparer<T, kWeighted>;
  using V = Vector<T>;
  // What Max does with NaN differs between processors, so it is tracked apart.
  enum : uint8_t { kBest, kSawNaN, kSlots };
  static constexpr T kQuietNaN = std::numeric_limits<T>::quiet_NaN();

  RealExtreme(const Statistic& statistic, int /*pass*/) : Base(statistic) {}

  void Reset(V* slots) const {
    slots[kBest] = Splat<T>(Base::kLowest);
    slots[kSawNaN] = Splat<T>(0);
  }

  void Add(V* slots, const auto& batch) const {
    const V key = batch.KeptOr(this->KeyOf(batch.x), Splat<T>(Base::kLowest));
    slots[kBest] = hn::Max(slots[kBest], key);
    slots[kSawNaN] = hn::Or(slots[kSawNaN], hn::VecFromMask(Tag<T>(), hn::IsNaN(key)));
  }

  void Combine(V* slots, const V* other) const {
    slots[kBest] = hn::Max(slots[kBest], other[kBest]);
    slots[kSawNaN] = hn::Or(slots[kSawNaN], other[kSawNaN]);
  }

  // What Finish and Finalize would make of each lane.
  V ValueOf(const V* slots) const {
    return hn::IfThenElse(hn::IsNaN(slots[kSawNaN]), Splat<T>(kQuietNaN),
                          hn::Xor(slots[kBest], this->flip));
  }

  Extremum::State Finish(const T* lane, double /*count*/, Origin origin) const {
    return {lane[kSawNaN] != 0 ? kQuietNaN : lane[kBest], origin.first_sample};
  }
};

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
