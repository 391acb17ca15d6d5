#pragma once

#include <cstdint>
#include <limits>

#include "engine/support/host_device.h"
#include "tdreduce/reduction.h"

// Selection works on integers alone. An element becomes a key that is ordered as it is, and a
// weight becomes a mass. Sums of masses are exact, so no order or cut can change a quantile.
namespace tdreduce {

// Turns the bits of a float into its key, or a key back into those bits. Negative floats descend as
// their bits ascend, so all their bits but the sign are flipped.
template <class Key>
constexpr Key FlipNegative(Key bits) {
  return bits ^ ((bits >> (8 * sizeof(Key) - 1)) & std::numeric_limits<Key>::max());
}

// `order` is as in SelectStep. The keys of kFloat32 are within the range of int32.
constexpr int KeyBits(DType order) { return order == DType::kFloat32 ? 32 : 64; }

// The keys of NaN lie beyond those of the infinities.
constexpr bool IsNanKey(DType order, int64_t key) {
  const int64_t infinity = order == DType::kFloat32 ? 0x7F80'0000 : 0x7FF0'0000'0000'0000;
  return (order == DType::kFloat32 || order == DType::kFloat64) &&
         (key > infinity || key < ~infinity);
}

// A sum of masses, or a rank among them.
using Mass = unsigned __int128;

// The power of 2 that turns the weights of a cell into masses, given the bits of the largest. It
// brings that one into [2^62, 2^63). Every interpolation but kInvertedCdf counts whole weights as
// repeats, so there they stay as they are if they fit.
constexpr int MassExponent(uint64_t largest_weight, Interpolation interpolation) {
  const int exponent = 62 + 1023 - static_cast<int>(largest_weight >> 52 & 0x7FFU);
  return interpolation == Interpolation::kInvertedCdf || exponent < 0 ? exponent : 0;
}

// weight * 2^exponent as an integer, held within [1, 2^63], for a weight that is not 0. The power
// is applied in two halves, since it may itself be beyond float64's range.
TDREDUCE_HOST_DEVICE inline uint64_t MassOf(double weight, int exponent) {
  const auto power = [](int of_two) {
    return BitCastTo<double>(static_cast<uint64_t>(of_two + 1023) << 52);
  };
  const double scaled = weight * power(exponent / 2) * power(exponent - exponent / 2);
  if (scaled >= 0x1p63) return uint64_t{1} << 63;
  return scaled > 1 ? static_cast<uint64_t>(static_cast<int64_t>(scaled)) : 1;
}

}  // namespace tdreduce
