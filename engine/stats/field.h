#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/stats/statistic.h"
#include "tdreduce/dtype.h"
#include "tdreduce/op.h"

// What a family says of its state in a partial result. A State may change; what its fields mean may
// not, without a new version of the format.
namespace tdreduce {

// One tensor of a state, and the word of the struct that it comes from.
struct StateField {
  enum Form : uint8_t {
    kPlain,     // The word, with `bits` flipped.
    kFlag,      // Whether the word has `bits`.
    kPresence,  // Whether the word, a position, is not -1.
  };

  static constexpr StateField Flag(const char* name, size_t offset, uint64_t bit) {
    return {name, offset, DType::kBool, kFlag, bit};
  }

  const char* name;
  size_t offset;
  DType dtype = DType::kFloat64;
  Form form = kPlain;
  uint64_t bits = 0;
  bool optional = false;  // Its words are 0 if the tensor is absent.
};

// What a state that a caller sends is meant to have come from.
struct StateOrigin {
  Statistic statistic;
  bool weighted = false;
  DType leaf_dtype = DType::kFloat32;
  int64_t samples = 0;  // The most that one cell can have seen.

  // Whether such an input can give a state this count, or sum of weights, and this exponent.
  constexpr bool Allows(double count, int64_t exponent) const {
    // The most elements, each with the largest weight that is left unscaled.
    constexpr double kMaxTotalWeight = 0x1p90;
    // Beyond what float64 elements and weights can give, and far from overflowing an int.
    constexpr int64_t kMaxExponent = 1 << 14;
    const double most = weighted ? kMaxTotalWeight : static_cast<double>(samples);
    return count >= 0 && count <= most && exponent >= -kMaxExponent && exponent <= kMaxExponent;
  }
};

}  // namespace tdreduce
