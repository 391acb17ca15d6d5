#include <cfloat>

#include "engine/cpu/kernels/kernel.h"
#include "engine/stats/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/kernels/product_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/drivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Brings x within 2^74 of 1, unless it is 0, infinite or NaN, and adds to `exponent` what it took.
HWY_INLINE Vector<double> TakeExponent(Vector<double> x, Vector<double>& exponent) {
  const auto leading = hn::And(x, Splat<double>(kInfinity));
  const auto power = hn::Min(hn::Max(leading, Splat<double>(0x1p-1000)), Splat<double>(0x1p1000));
  const auto field = hn::ShiftRight<52>(hn::BitCast(Tag<uint64_t>(), power));
  // As the lowest bits of 2^52, the field is a number that is simply added to it.
  const auto shifted = hn::Or(hn::BitCast(Tag<double>(), field), Splat<double>(0x1p52));
  exponent = exponent + (shifted - Splat<double>(0x1p52 + 1023));
  return x * hn::BitCast(Tag<double>(), hn::ShiftLeft<52>(Splat<uint64_t>(2046) - field));
}

template <class T, bool kWeighted>
struct RealProduct : AccumulatorBase<Product, T, double, kWeighted> {
  using V = Vector<double>;
  enum : uint8_t { kProduct, kExponent, kSlots };

  RealProduct(const Statistic&, int /*pass*/) {}

  // Only a lane that is about to leave the normal range gives up its exponent. The others must not:
  // lanes past a tile's width hold whatever lay there, which would then show in a partial result.
  static HWY_INLINE void Multiply(V* slots, V x) {
    const V product = slots[kProduct] * x;
    const V size = hn::Abs(product);
    const auto abnormal = hn::Or(size<Splat<double>(DBL_MIN), size> Splat<double>(DBL_MAX));
    const auto leaves = hn::And(abnormal, product != slots[kProduct]);
    if (HWY_LIKELY(hn::AllFalse(Tag<double>(), leaves))) {
      slots[kProduct] = product;
      return;
    }
    V exponent = slots[kExponent];
    const V scaled = TakeExponent(slots[kProduct], exponent);
    slots[kProduct] = hn::IfThenElse(leaves, scaled * TakeExponent(x, exponent), product);
    slots[kExponent] = hn::IfThenElse(leaves, exponent, slots[kExponent]);
  }

  void Reset(V* slots) const {
    slots[kProduct] = Splat<double>(1);
    slots[kExponent] = Splat<double>(0);
  }
  void Add(V* slots, const auto& batch) const {
    Multiply(slots, batch.KeptOr(batch.x, Splat<double>(1)));
  }
  void Combine(V* slots, const V* other) const {
    slots[kExponent] = slots[kExponent] + other[kExponent];
    Multiply(slots, other[kProduct]);
  }
  Product::State Finish(const double* lane, double /*count*/, Origin) const {
    return Product::FromLoop(lane[kProduct], static_cast<int64_t>(lane[kExponent]));
  }
};

template <class T, bool kWeighted>
struct WrappingProduct : AccumulatorBase<IntegerProduct, T, T, kWeighted> {
  using V = Vector<T>;
  static constexpr int kSlots = 1;

  WrappingProduct(const Statistic&, int /*pass*/) {}

  // Multiplies as unsigned integers, for which wrapping is defined.
  static V Times(V a, V b) {
    return hn::BitCast(Tag<T>(), hn::BitCast(Tag<uint64_t>(), a) * hn::BitCast(Tag<uint64_t>(), b));
  }

  void Reset(V* slots) const { slots[0] = Splat<T>(1); }
  void Add(V* slots, const auto& batch) const {
    slots[0] = Times(slots[0], batch.KeptOr(batch.x, Splat<T>(1)));
  }
  void Combine(V* slots, const V* other) const { slots[0] = Times(slots[0], other[0]); }
  IntegerProduct::State Finish(const T* lane, double /*count*/, Origin) const {
    return {static_cast<uint64_t>(lane[0]), 1};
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
