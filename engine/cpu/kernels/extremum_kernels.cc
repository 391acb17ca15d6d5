#include "engine/cpu/kernels/kernel.h"
#include "engine/stats/extremum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/kernels/extremum_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/drivers-inl.h"
#include "engine/cpu/kernels/extreme-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

template <class T, bool kWeighted>
struct IntegerExtreme : Comparer<T, kWeighted> {
  using Base = Comparer<T, kWeighted>;
  using V = Vector<T>;
  static constexpr int kSlots = 1;

  IntegerExtreme(const Statistic& statistic, int /*pass*/) : Base(statistic) {}

  void Reset(V* slots) const { slots[0] = Splat<T>(Base::kLowest); }
  void Add(V* slots, const auto& batch) const {
    slots[0] = hn::Max(slots[0], batch.KeptOr(this->KeyOf(batch.x), Splat<T>(Base::kLowest)));
  }
  void Combine(V* slots, const V* other) const { slots[0] = hn::Max(slots[0], other[0]); }
  IntegerExtremum::State Finish(const T* lane, double /*count*/, Origin origin) const {
    return {lane[0], origin.first_sample};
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

Kernel ChooseExtremumKernel(const Statistic& statistic, TileFormat format) {
  if (format.type == TileType::kInt64) {
    return statistic.positioned ? KernelOf<FirstMaximum, int64_t>(format)
                                : KernelOf<IntegerExtreme, int64_t>(format);
  }
  return statistic.positioned ? RealKernelOf<FirstMaximum>(format)
                              : RealKernelOf<RealExtreme>(format);
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseExtremumKernel);
Kernel ExtremumKernel(const Statistic& statistic, TileFormat format) {
  if (statistic.term == Term::kPosition) return GenericKernel(statistic, format);
  return HWY_DYNAMIC_DISPATCH(ChooseExtremumKernel)(statistic, format);
}

}  // namespace tdreduce::cpu
#endif
