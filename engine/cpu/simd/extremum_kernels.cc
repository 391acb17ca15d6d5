#include <limits>

#include "engine/cpu/kernel.h"
#include "engine/stats/extremum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd/extremum_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/drivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using ExtremumFamily = std::conditional_t<std::is_integral_v<T>, IntegerExtremum, Extremum>;

// Comparing needs no wider type, so floats keep their full vector width. Minima, magnitudes and
// uint64 differ from a plain maximum only in two bit masks.
template <class T, bool kWeighted>
struct Comparer : AccumulatorBase<ExtremumFamily<T>, T, T, kWeighted> {
  using V = Vector<T>;
  static constexpr bool kReal = !std::is_integral_v<T>;
  static constexpr T kLowest =
      kReal ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();

  explicit Comparer(const Statistic& statistic)
      : magnitude(MagnitudeMask<T>(statistic)),
        flip(Splat<T>(static_cast<T>(ExtremumFamily<T>::Orient(0, statistic)))) {}

  V KeyOf(V x) const { return hn::Xor(hn::And(x, magnitude), flip); }

  V magnitude;
  V flip;  // The key of 0 has exactly the bits that Orient flips.
};

template <class T, bool kWeighted>
struct Maximum : Comparer<T, kWeighted> {
  using Base = Comparer<T, kWeighted>;
  using V = Vector<T>;
  // What Max does with NaN differs between processors, so it is tracked apart.
  enum : uint8_t { kBest, kSawNaN };
  static constexpr int kSlots = Base::kReal ? 2 : 1;

  Maximum(const Statistic& statistic, int /*pass*/) : Base(statistic) {}

  void Reset(V* slots) const {
    slots[kBest] = Splat<T>(Base::kLowest);
    if constexpr (Base::kReal) slots[kSawNaN] = Splat<T>(0);
  }

  void Add(V* slots, const auto& batch) const {
    const V key = batch.KeptOr(this->KeyOf(batch.x), Splat<T>(Base::kLowest));
    slots[kBest] = hn::Max(slots[kBest], key);
    if constexpr (Base::kReal) slots[kSawNaN] = hn::IfThenElse(hn::IsNaN(key), key, slots[kSawNaN]);
  }

  void Combine(V* slots, const V* other) const {
    slots[kBest] = hn::Max(slots[kBest], other[kBest]);
    if constexpr (Base::kReal) slots[kSawNaN] = hn::Or(slots[kSawNaN], other[kSawNaN]);
  }

  typename Base::State Finish(const T* lane, double /*count*/, Origin origin) const {
    T best = lane[kBest];
    if constexpr (Base::kReal)
      best = lane[kSawNaN] != 0 ? std::numeric_limits<T>::quiet_NaN() : best;
    return {best, origin.first_sample};
  }
};

template <class T, bool kWeighted>
struct FirstMaximum : Comparer<T, kWeighted> {
  using Base = Comparer<T, kWeighted>;
  using V = Vector<T>;
  enum : uint8_t { kBest, kWhere, kSlots };
  static constexpr T kNowhere = 2 * kTileElements;

  FirstMaximum(const Statistic& statistic, int /*pass*/) : Base(statistic) {}

  static Mask<T> Beats(V a, V b) {
    if constexpr (Base::kReal) return hn::AndNot(a <= b, b == b);  // NOLINT: false for NaN.
    return a > b;
  }

  // Without weights, position 0 holds the maximum unless some key beats the lowest.
  void Reset(V* slots) const {
    slots[kBest] = Splat<T>(Base::kLowest);
    slots[kWhere] = Splat<T>(kWeighted ? kNowhere : 0);
  }

  void Add(V* slots, const auto& batch) const {
    const V key = batch.KeptOr(this->KeyOf(batch.x), Splat<T>(Base::kLowest));
    Mask<T> take = Beats(key, slots[kBest]);
    if constexpr (kWeighted) {
      take = hn::Or(take, hn::And(batch.kept(), slots[kWhere] == Splat<T>(kNowhere)));
    }
    slots[kBest] = hn::IfThenElse(take, key, slots[kBest]);
    slots[kWhere] = hn::IfThenElse(take, batch.position, slots[kWhere]);
  }

  void Combine(V* slots, const V* other) const {
    const Mask<T> take =
        hn::Or(Beats(other[kBest], slots[kBest]),
               hn::AndNot(Beats(slots[kBest], other[kBest]), other[kWhere] < slots[kWhere]));
    slots[kBest] = hn::IfThenElse(take, other[kBest], slots[kBest]);
    slots[kWhere] = hn::IfThenElse(take, other[kWhere], slots[kWhere]);
  }

  typename Base::State Finish(const T* lane, double /*count*/, Origin origin) const {
    return {lane[kBest], origin.first_sample + static_cast<int64_t>(lane[kWhere]) * origin.step};
  }
};

template <template <class, bool> class Accumulator>
Kernel AnyKernelOf(TileFormat format) {
  return format.type == TileType::kInt64 ? KernelOf<Accumulator, int64_t>(format)
                                         : RealKernelOf<Accumulator>(format);
}

Kernel ChooseExtremumKernel(const Statistic& statistic, TileFormat format) {
  return statistic.positioned ? AnyKernelOf<FirstMaximum>(format) : AnyKernelOf<Maximum>(format);
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseExtremumKernel);
Kernel ExtremumKernel(const Statistic& statistic, TileFormat format) {
  return HWY_DYNAMIC_DISPATCH(ChooseExtremumKernel)(statistic, format);
}

}  // namespace tdreduce::cpu
#endif
