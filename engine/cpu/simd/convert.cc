#include "engine/cpu/simd/convert.h"

#include "engine/tensor/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd/convert.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/lanes-inl.h"

// The plain loops here are left to the compiler, which vectorises them for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
void WidenAll(const void* from, int64_t count, void* to) {
  const auto* HWY_RESTRICT source = static_cast<const From*>(from);
  auto* HWY_RESTRICT target = static_cast<To*>(to);
  int64_t i = 0;
  // Without the processor's own conversion, Highway turns float16 infinities and NaN into numbers.
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float> &&
                (HWY_TARGET <= HWY_AVX2)) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      hn::StoreU(LoadAs<float>(reinterpret_cast<const hwy::float16_t*>(source + i)), Tag<float>(),
                 target + i);
    }
  }
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 elements are numbers.
  for (; i < count; ++i) target[i] = static_cast<To>(Widen(source[i]));
}

Converter ChooseWidener(DType dtype, TileType type) {
  return VisitDType(dtype, [type]<class From>(From) -> Converter {
    using Wide = decltype(Widen(From{}));
    if constexpr (std::is_integral_v<Wide>) {
      if (type == TileType::kInt64) return &WidenAll<From, int64_t>;
    }
    if constexpr (sizeof(From) <= 2 || std::is_same_v<From, float>) {
      if (type == TileType::kFloat) return &WidenAll<From, float>;
    }
    return &WidenAll<From, double>;
  });
}

// RoundToHalf, whose branches keep the compiler from vectorising it.
template <int kMantissaBits>
HWY_INLINE Vector<uint64_t> RoundToHalves(Vector<double> x) {
  constexpr uint64_t kBias = (1 << (14 - kMantissaBits)) - 1;
  const Tag<uint64_t> tag;
  const auto power = [](uint64_t exponent) HWY_ATTR { return SplatBits<double>(exponent << 52); };
  // The first power of 2 that is too large becomes the infinity.
  const auto magnitude = hn::Min(hn::Abs(x), power(1023 + kBias + 1));
  const auto scale = hn::Max(hn::And(magnitude, power(0x7FF)), power(1023 + 1 - kBias));
  const auto anchor = scale * power(1023 + 52 - kMantissaBits);
  const auto units = hn::BitCast(tag, magnitude + anchor) - hn::BitCast(tag, anchor);
  const auto biased = hn::ShiftRight<52 - kMantissaBits>(hn::BitCast(tag, scale)) -
                      Splat<uint64_t>((1023 + 1 - kBias) << kMantissaBits);
  const auto sign = hn::And(hn::ShiftRight<48>(hn::BitCast(tag, x)), Splat<uint64_t>(0x8000));
  return hn::IfThenElse(hn::RebindMask(tag, hn::IsNaN(x)),
                        Splat<uint64_t>((4 * kBias + 3) << (kMantissaBits - 1)),
                        hn::Or(sign, biased + units));
}

template <class From, class To>
void NarrowAll(const void* from, int64_t count, void* to) {
  const auto* HWY_RESTRICT source = static_cast<const From*>(from);
  auto* HWY_RESTRICT target = static_cast<To*>(to);
  int64_t i = 0;
  if constexpr (std::is_same_v<From, double> &&
                (std::is_same_v<To, Float16> || std::is_same_v<To, BFloat16>)) {
    constexpr int kMantissaBits = std::is_same_v<To, Float16> ? 10 : 7;
    const hn::Rebind<uint16_t, Tag<uint64_t>> tag;
    for (; i + kLanes<double> <= count; i += kLanes<double>) {
      hn::StoreU(hn::TruncateTo(tag, RoundToHalves<kMantissaBits>(LoadAs<double>(source + i))), tag,
                 reinterpret_cast<uint16_t*>(target + i));
    }
  }
  for (; i < count; ++i) target[i] = Narrow<To>(source[i]);
}

Converter ChooseNarrower(TileType type, DType dtype) {
  return VisitDType(dtype, [type]<class To>(To) -> Converter {
    return type == TileType::kInt64 ? &NarrowAll<int64_t, To> : &NarrowAll<double, To>;
  });
}

template <class T>
void WeighNumbers(const void* from, int64_t count, void* to) {
  const auto* HWY_RESTRICT source = static_cast<const T*>(from);
  auto* HWY_RESTRICT target = static_cast<T*>(to);
  for (int64_t i = 0; i < count; ++i) target[i] = source[i] == source[i] ? 1 : 0;
}

Converter ChooseNaNWeigher(TileType type) {
  return type == TileType::kFloat ? &WeighNumbers<float> : &WeighNumbers<double>;
}

template <class T, int kLength>
void Transpose(const void* from, int64_t count, void* to) {
  const auto* HWY_RESTRICT source = static_cast<const T*>(from);
  auto* HWY_RESTRICT target = static_cast<T*>(to);
#if !HWY_COMPILER_CLANG
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; ++i) {
    TDREDUCE_UNROLL for (int k = 0; k < kLength; ++k) target[k * count + i] =
        source[i * kLength + k];
  }
}

template <class T>
Converter TransposerOf(int64_t length) {
  if (length == 2) return &Transpose<T, 2>;
  if (length == 3) return &Transpose<T, 3>;
  if (length == 4) return &Transpose<T, 4>;
  if constexpr (sizeof(T) == 4) {
    if (length == 8) return &Transpose<T, 8>;
    if (length == 16) return &Transpose<T, 16>;
  }
  return nullptr;
}

Converter ChooseTransposer(int64_t size, int64_t length) {
  if (size <= 2) return size == 1 ? TransposerOf<uint8_t>(length) : TransposerOf<uint16_t>(length);
  return size == 4 ? TransposerOf<uint32_t>(length) : TransposerOf<uint64_t>(length);
}

const char* TargetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseWidener);
Converter WidenerFor(DType dtype, TileType type) {
  return HWY_DYNAMIC_DISPATCH(ChooseWidener)(dtype, type);
}

HWY_EXPORT(ChooseNarrower);
Converter NarrowerFor(TileType type, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(ChooseNarrower)(type, dtype);
}

HWY_EXPORT(ChooseNaNWeigher);
Converter NaNWeigherFor(TileType type) { return HWY_DYNAMIC_DISPATCH(ChooseNaNWeigher)(type); }

HWY_EXPORT(ChooseTransposer);
Converter TransposerFor(int64_t size, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(ChooseTransposer)(size, length);
}

HWY_EXPORT(TargetName);
const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

}  // namespace tdreduce::cpu
#endif
