#include "engine/cpu/kernel.h"
#include "engine/stats/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd/product_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/drivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

template <class T, bool kWeighted,
          class F = std::conditional_t<std::is_integral_v<T>, IntegerProduct, Product>>
struct Multiplier : AccumulatorBase<F, T, typename F::Input, kWeighted> {
  using Lane = typename F::Input;
  using V = Vector<Lane>;
  using Factor = decltype(F::State::product);
  static constexpr int kSlots = 1;

  Multiplier(const Statistic&, int /*pass*/) {}

  // Integers multiply as unsigned, where wrapping is defined.
  static V Times(V a, V b) {
    return hn::BitCast(Tag<Lane>(), hn::BitCast(Tag<Factor>(), a) * hn::BitCast(Tag<Factor>(), b));
  }

  void Reset(V* slots) const { slots[0] = Splat<Lane>(1); }
  void Add(V* slots, const auto& batch) const {
    slots[0] = Times(slots[0], batch.KeptOr(batch.x, Splat<Lane>(1)));
  }
  void Combine(V* slots, const V* other) const { slots[0] = Times(slots[0], other[0]); }
  typename F::State Finish(const Lane* lane, double /*count*/, Origin) const {
    return {static_cast<Factor>(lane[0]), 1};
  }
};

template <class T, bool kWeighted>
using AnyProduct = Multiplier<T, kWeighted>;

Kernel ChooseProductKernel(const Statistic&, TileFormat format) {
  return format.type == TileType::kInt64 ? KernelOf<AnyProduct, int64_t>(format)
                                         : RealKernelOf<AnyProduct>(format);
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseProductKernel);
Kernel ProductKernel(const Statistic& statistic, TileFormat format) {
  return HWY_DYNAMIC_DISPATCH(ChooseProductKernel)(statistic, format);
}

}  // namespace tdreduce::cpu
#endif
