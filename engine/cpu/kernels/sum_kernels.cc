#include <limits>

#include "engine/cpu/kernels/kernel.h"
#include "engine/stats/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/kernels/sum_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/drivers-inl.h"
#include "engine/cpu/kernels/real_sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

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
  if (statistic.term == Term::kValue) return RealKernelOf<ValueSum>(format);
  if (statistic.term <= Term::kSquare) return RealKernelOf<NormSum>(format);
  return RealKernelOf<Tally>(format);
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
