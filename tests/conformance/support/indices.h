#pragma once

#include <cstdint>
#include <random>

#include "tests/conformance/support/arrays.h"

// Seeded indices for segment and scatter tests, with values in [0, bound).
namespace tdreduce::testing {

inline Array RandomIndex(Shape shape, int64_t bound, DType dtype = DType::kInt64) {
  std::mt19937_64 random(bound);
  return {dtype, std::move(shape), [&](int64_t) -> Exact { return random() % bound; }};
}

// About 15 in 16 positions name one of `heavy` values near bound / 2, so those segments are huge.
inline Array SkewedIndex(int64_t size, int64_t bound, int heavy = 2) {
  std::mt19937_64 random(bound);
  return {DType::kInt64, {size}, [&](int64_t) -> Exact {
            return random() % 16 == 0 ? random() % bound : bound / 2 - random() % heavy;
          }};
}

// The same values in ascending order.
inline Array Sorted(const Array& index) {
  std::vector<int64_t> counts;
  for (const Exact value : index.values()) {
    const auto segment = static_cast<size_t>(value);
    if (segment >= counts.size()) counts.resize(segment + 1);
    ++counts[segment];
  }
  size_t segment = 0;
  return {index.dtype(), index.shape(), [&](int64_t) -> Exact {
            while (counts[segment]-- == 0) ++segment;
            return segment;
          }};
}

}  // namespace tdreduce::testing
