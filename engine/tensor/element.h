#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "engine/support/host_device.h"
#include "engine/tensor/float8.h"
#include "tdreduce/dtype.h"

// The C++ type behind each dtype, and conversions of single elements.
namespace tdreduce {

// Whether a float holds every value of the dtype exactly.
constexpr bool FitsFloat32(DType dtype) {
  return InfoOf(dtype).digits <= InfoOf(DType::kFloat32).digits;
}

// The dtype of what is computed from elements of `dtype`. A float8 is a form of storage: even the
// sum of a few elements can overflow it.
constexpr DType ArithmeticDType(DType dtype) { return IsFloat8(dtype) ? DType::kFloat32 : dtype; }

// Not `bool`, because callers may send any byte.
struct Bool {
  uint8_t byte;
};
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
template <DType kFormat>
struct Float8 {
  static constexpr DType kDType = kFormat;
  uint8_t bits;
};

template <class T>
inline constexpr bool kIsFloat8 = false;
template <DType kFormat>
inline constexpr bool kIsFloat8<Float8<kFormat>> = true;

// The element as a built-in arithmetic type, exactly.
template <class T>
TDREDUCE_HOST_DEVICE T Widen(T value) {
  return value;
}
TDREDUCE_HOST_DEVICE inline uint8_t Widen(Bool value) {
  // This is `byte != 0`, in a form that GCC vectorises when it is converted to a float.
  return static_cast<uint8_t>((value.byte + 255) >> 8);
}
TDREDUCE_HOST_DEVICE inline float Widen(BFloat16 value) {
  return BitCastTo<float>(uint32_t{value.bits} << 16);
}
TDREDUCE_HOST_DEVICE inline float Widen(Float16 value) {
  const uint32_t magnitude = value.bits & 0x7FFFU;
  const uint32_t rebias = magnitude >= 0x7C00U ? 224U : 112U;  // Exponent 31 becomes 255.
  const uint32_t bits = magnitude < 0x400U
                            ? BitCastTo<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                            : (magnitude << 13) + (rebias << 23);
  return BitCastTo<float>(bits | (value.bits & 0x8000U) << 16);
}
template <DType kFormat>
TDREDUCE_HOST_DEVICE float Widen(Float8<kFormat> value) {
  return WidenFloat8(kFormat, value.bits);
}

// Rounds to the nearest 16-bit float, ties to even, in one step: going through float32 would round
// twice.
template <int kMantissaBits>
TDREDUCE_HOST_DEVICE uint16_t RoundToHalf(double value) {
  constexpr int kBias = (1 << (14 - kMantissaBits)) - 1;
  constexpr uint64_t kInfinity = uint64_t{2 * kBias + 1} << kMantissaBits;
  const auto bits = BitCastTo<uint64_t>(value);
  const uint64_t sign = bits >> 48 & 0x8000U;
  if (value != value) return static_cast<uint16_t>(kInfinity | 1U << (kMantissaBits - 1));
  int exponent = static_cast<int>(bits >> 52 & 0x7FFU) - 1023;
  if (exponent > kBias) return static_cast<uint16_t>(sign | kInfinity);
  if (exponent < 1 - kBias) exponent = 1 - kBias;
  // Adding a number whose last place is the target's makes the hardware do the rounding.
  const uint64_t anchor = static_cast<uint64_t>(exponent + 1023 + 52 - kMantissaBits) << 52;
  const uint64_t units = BitCastTo<uint64_t>(std::fabs(value) + BitCastTo<double>(anchor)) - anchor;
  const auto biased = static_cast<uint64_t>(exponent + kBias - 1) << kMantissaBits;
  return static_cast<uint16_t>(sign | (biased + units));
}

// Converts a double or an int64 to the element type T. Floats round to nearest and integers wrap.
// A double bound for an integer type must be whole and within int64, or NaN, which becomes 0.
template <class T, class From>
TDREDUCE_HOST_DEVICE T Narrow(From value) {
  if constexpr (std::is_same_v<T, Bool>) {
    return {static_cast<uint8_t>(value != 0 && value == value)};
  } else if constexpr (std::is_same_v<T, Float16>) {
    return {RoundToHalf<10>(static_cast<double>(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {RoundToHalf<7>(static_cast<double>(value))};
  } else if constexpr (kIsFloat8<T>) {
    return {RoundToFloat8(T::kDType, static_cast<double>(value))};
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(value == value ? static_cast<int64_t>(value) : 0);
  } else {
    return static_cast<T>(value);
  }
}

// Returns `visit(T{})` for the dtype's element type T.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visitor>
TDREDUCE_HOST_DEVICE constexpr decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  // clang-format off
  switch (dtype) {  // NOLINTBEGIN(bugprone-branch-clone): the types differ.
    case DType::kBool: return visit(Bool{});
    case DType::kInt8: return visit(int8_t{});
    case DType::kInt16: return visit(int16_t{});
    case DType::kInt32: return visit(int32_t{});
    case DType::kInt64: return visit(int64_t{});
    case DType::kUInt8: return visit(uint8_t{});
    case DType::kUInt16: return visit(uint16_t{});
    case DType::kUInt32: return visit(uint32_t{});
    case DType::kUInt64: return visit(uint64_t{});
    case DType::kFloat16: return visit(Float16{});
    case DType::kBFloat16: return visit(BFloat16{});
    case DType::kFloat32: return visit(float{});
    case DType::kFloat64: return visit(double{});
    case DType::kFloat8E4M3FN: return visit(Float8<DType::kFloat8E4M3FN>{});
    case DType::kFloat8E5M2: return visit(Float8<DType::kFloat8E5M2>{});
    case DType::kFloat8E4M3FNUZ: return visit(Float8<DType::kFloat8E4M3FNUZ>{});
    case DType::kFloat8E5M2FNUZ: return visit(Float8<DType::kFloat8E5M2FNUZ>{});
    case DType::kFloat8E8M0FNU: return visit(Float8<DType::kFloat8E8M0FNU>{});
  }  // NOLINTEND(bugprone-branch-clone)
  // clang-format on
  Unreachable();
}

// Each element type must be what its dtype's row says.
static_assert([] {
  for (const DType dtype : kAllDTypes) {
    const bool agrees = VisitDType(dtype, [dtype]<class T>(T) {
      using Wide = decltype(Widen(T{}));
      return sizeof(T) == SizeOf(dtype) && std::is_floating_point_v<Wide> == IsFloat(dtype) &&
             std::is_signed_v<Wide> == (IsFloat(dtype) || IsSignedInteger(dtype));
    });
    if (!agrees) return false;
  }
  return true;
}());

// Element `index` of an array of `dtype`, converted to To. For loops that must be fast, visit the
// dtype once outside the loop instead.
template <class To>
TDREDUCE_HOST_DEVICE To LoadElement(DType dtype, const void* data, int64_t index) {
  return VisitDType(dtype, [&]<class T>(T) {
    return static_cast<To>(Widen(static_cast<const T*>(data)[index]));
  });
}

// Writes a double or an int64 to element `index` of an array of `dtype`, as by Narrow.
template <class From>
TDREDUCE_HOST_DEVICE void StoreElement(DType dtype, void* data, int64_t index, From value) {
  VisitDType(dtype, [&]<class T>(T) { static_cast<T*>(data)[index] = Narrow<T>(value); });
}

}  // namespace tdreduce
