#include "engine/cpu/kernel.h"
#include "engine/stats/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd/product_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/drivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

template <class T, bool kWeighted>
struct RealProduct : AccumulatorBase<Product, T, double, kWeighted> {
  using V = Vector<double>;
  // The sum of x * 0 stays 0 for as long as every x is finite.
  enum : uint8_t { kProduct, kLeast, kZeros, kSlots };

  RealProduct(const Statistic&, int /*pass*/) {}

  void Reset(V* slots) const {
    slots[kProduct] = slots[kLeast] = Splat<double>(1);
    slots[kZeros] = Splat<double>(0);
  }
  void Add(V* slots, const auto& batch) const {
    const V x = batch.KeptOr(batch.x, Splat<double>(1));
    const V single[kSlots] = {x, hn::Abs(x), x * Splat<double>(0)};
    Combine(slots, single);
  }
  void Combine(V* slots, const V* other) const {
    slots[kProduct] = slots[kProduct] * other[kProduct];
    slots[kLeast] = hn::Min(slots[kLeast], other[kLeast]);
    slots[kZeros] = slots[kZeros] + other[kZeros];
  }
  Product::State Finish(const double* lane, double /*count*/, Origin) const {
    return {lane[kProduct], Product::SeenOf(lane[kLeast] == 0, lane[kZeros] != 0)};
  }
};

template <class T, bool kWeighted>
struct WrappingProduct : AccumulatorBase<IntegerProduct, T, T, kWeighted> {
  using V = Vector<T>;
  static constexpr int kSlots = 1;

  WrappingProduct(const Statistic&, int /*pass*/) {}

  // As unsigned, where wrapping is defined.
  static V Times(V a, V b) {
    return hn::BitCast(Tag<T>(), hn::BitCast(Tag<uint64_t>(), a) * hn::BitCast(Tag<uint64_t>(), b));
  }

  void Reset(V* slots) const { slots[0] = Splat<T>(1); }
  void Add(V* slots, const auto& batch) const {
    slots[0] = Times(slots[0], batch.KeptOr(batch.x, Splat<T>(1)));
  }
  void Combine(V* slots, const V* other) const { slots[0] = Times(slots[0], other[0]); }
  IntegerProduct::State Finish(const T* lane, double /*count*/, Origin) const {
    return {static_cast<uint64_t>(lane[0]), IntegerProduct::kSomething};
  }
};

Kernel ChooseProductKernel(const Statistic&, TileFormat format) {
  return format.type == TileType::kInt64 ? KernelOf<WrappingProduct, int64_t>(format)
                                         : RealKernelOf<RealProduct>(format);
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
