#pragma once

#include <cstdint>

#include "engine/support/host_device.h"
#include "tdreduce/dtype.h"

namespace tdreduce {

// A sample of a top-k state. The state is an int64 count and then k of these, best first. Those
// past the count are 0.
struct RankedSample {
  uint64_t bits = 0;  // Of its value, as the ranking's `order`.
  int64_t position = 0;
};

// Which samples are the best. As in torch, NaN is above every number, and -0 equals +0.
struct Ranking {
  DType order = DType::kFloat64;  // What values are held and compared as: this, int64 or uint64.
  bool largest = true;

  // Better values have larger keys.
  TDREDUCE_HOST_DEVICE uint64_t KeyOf(uint64_t bits) const {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    constexpr uint64_t kInfinityBits = uint64_t{0x7FF} << 52;
    uint64_t key = order == DType::kInt64 ? bits ^ kSign : bits;
    if (order == DType::kFloat64) {
      const uint64_t magnitude = bits & ~kSign;
      key = bits >= kSign ? kSign - magnitude : kSign + magnitude;
      if (magnitude > kInfinityBits) key = ~uint64_t{0};
    }
    return largest ? key : ~key;
  }

  // Whether `a` comes before `b`. Of equal values, the earlier does.
  TDREDUCE_HOST_DEVICE bool operator()(const RankedSample& a, const RankedSample& b) const {
    const uint64_t key_a = KeyOf(a.bits);
    const uint64_t key_b = KeyOf(b.bits);
    return key_a > key_b || (key_a == key_b && a.position < b.position);
  }
};

}  // namespace tdreduce
