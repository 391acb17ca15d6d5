#pragma once

#include <cmath>
#include <cstdint>

#include "engine/support/host_device.h"
#include "tdreduce/dtype.h"

// Conversions of the 8-bit floats, as ml_dtypes defines them.
namespace tdreduce {

// How a float8 with a sign bit spends its codes.
struct Float8Codes {
  uint32_t mantissa_bits;
  uint32_t bias;
  uint32_t largest;   // The greatest finite magnitude.
  uint32_t overflow;  // What anything greater becomes: the infinity if there is one, or else NaN.
  uint32_t nan;       // 0x80 if NaN takes the place of -0.
};

[[gnu::always_inline]] constexpr Float8Codes CodesOf(DType dtype) {
  if (dtype == DType::kFloat8E4M3FN) return {3, 7, 0x7E, 0x7F, 0x7F};
  if (dtype == DType::kFloat8E5M2) return {2, 15, 0x7B, 0x7C, 0x7E};
  if (dtype == DType::kFloat8E4M3FNUZ) return {3, 8, 0x7F, 0x80, 0x80};
  return {2, 16, 0x7F, 0x80, 0x80};
}

// Exact, and without branches once the dtype is a constant.
[[gnu::always_inline]] TDREDUCE_HOST_DEVICE inline float WidenFloat8(DType dtype, uint32_t code) {
  constexpr uint32_t kInfinityBits = 0x7F800000;
  constexpr uint32_t kQuietBit = 1U << 22;
  if (dtype == DType::kFloat8E8M0FNU) {
    // The code is a float32's exponent field. The top mantissa bit turns code 0xFF into NaN, and
    // code 0 into the subnormal 2^-127.
    return BitCastTo<float>(code << 23 | (code == 0 || code == 0xFF ? kQuietBit : 0));
  }
  const Float8Codes codes = CodesOf(dtype);
  const uint32_t magnitude = code & 0x7FU;
  // Bit masks stand in for `?:`, which would keep GCC from vectorising the subtraction.
  const auto mask = [](bool condition) { return -static_cast<uint32_t>(condition); };
  // A subnormal is read as a number of the least normal exponent, less its leading 1. Scaling a
  // subnormal float instead would take a hundred cycles on x86.
  const uint32_t subnormal = mask(magnitude >> codes.mantissa_bits == 0);
  const uint32_t least_normal = (128 - codes.bias) << 23;
  const uint32_t rebiased =
      (magnitude << (23 - codes.mantissa_bits)) + least_normal - (~subnormal & 1U << 23);
  const float finite = BitCastTo<float>(rebiased) - BitCastTo<float>(subnormal & least_normal);
  const uint32_t special = mask(magnitude > codes.largest) | mask(code == codes.nan);
  const uint32_t infinite = mask(magnitude == codes.overflow) & mask(codes.overflow != codes.nan);
  return BitCastTo<float>((code & 0x80U) << 24 | (~special & BitCastTo<uint32_t>(finite)) |
                          (special & (kInfinityBits | (~infinite & kQuietBit))));
}

// Rounds to nearest in one step, ties to even. What the dtype cannot reach becomes its infinity, or
// else NaN. For e8m0 ties go up, and 0 and negative numbers become NaN. It is rarely needed, so it
// is compiled once and not into every kernel's stores.
[[gnu::noinline]] TDREDUCE_HOST_DEVICE inline uint8_t RoundToFloat8(DType dtype, double value) {
  const auto bits = BitCastTo<uint64_t>(std::fabs(value));
  if (dtype == DType::kFloat8E8M0FNU) {
    const auto code = static_cast<int64_t>((bits + (uint64_t{1} << 51)) >> 52) - 1023 + 127;
    return static_cast<uint8_t>(!(value > 0) || code > 0xFE ? 0xFF : code < 0 ? 0 : code);
  }
  const Float8Codes codes = CodesOf(dtype);
  if (value != value) return static_cast<uint8_t>(codes.nan);
  const auto sign = static_cast<uint32_t>(BitCastTo<uint64_t>(value) >> 56 & 0x80U);
  if (std::fabs(value) > 0x1p16) return static_cast<uint8_t>(sign | codes.overflow);
  const uint64_t least = 1023 + 1 - codes.bias;
  const uint64_t exponent = bits >> 52 < least ? least : bits >> 52;
  // Adding a number whose last place is the target's makes the hardware do the rounding.
  const uint64_t anchor = (exponent + 52 - codes.mantissa_bits) << 52;
  const uint64_t units = BitCastTo<uint64_t>(std::fabs(value) + BitCastTo<double>(anchor)) - anchor;
  const uint64_t magnitude = ((exponent - least) << codes.mantissa_bits) + units;
  if (magnitude > codes.largest) return static_cast<uint8_t>(sign | codes.overflow);
  return static_cast<uint8_t>(magnitude == 0 && codes.nan == 0x80 ? 0 : sign | magnitude);
}

}  // namespace tdreduce
