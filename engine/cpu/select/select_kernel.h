#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "engine/cpu/simd/tile.h"
#include "engine/stats/keys.h"
#include "tdreduce/dtype.h"

// Selection works on keys: int32 or int64 that are ordered as the elements are. So there are two
// kernels, and no NaN for them to trip over.
namespace tdreduce::cpu {

// The tiles that the keys of an order are made from.
constexpr TileType TileTypeOf(DType order) {
  if (order == DType::kFloat32) return TileType::kFloat;
  return order == DType::kFloat64 ? TileType::kDouble : TileType::kInt64;
}

struct Sides {
  int64_t less = 0;
  int64_t greater = 0;
};

// Any array of keys that these take may be read and overwritten for kMaxLanes past its end.
template <class Key>
struct SelectKernel {
  // Writes the keys of a tile, densely, and returns whether an element that counts is NaN. Those
  // that are left out get the largest key. `order` is as in SelectStep.
  bool (*encode)(const Tile& tile, DType order, Key* keys);

  // Moves the keys below the pivot to the front, and those above it to `greater`.
  Sides (*partition)(Key* keys, int64_t count, Key pivot, Key* greater);

  // Sets found[i] to the key of rank ranks[i] - first_rank. The ranks increase, and `spare` is as
  // long as `keys`. Both are left in any state. `random` chooses pivots and never affects results.
  void (*select)(Key* keys, int64_t count, Key* spare, std::span<const int64_t> ranks,
                 int64_t first_rank, Key* found, uint64_t& random);
};

// For the best instruction set of this processor.
template <class Key>
SelectKernel<Key> SelectKernelFor();

// Advances a linear congruential generator, and returns a number in [0, bound).
inline int64_t RandomBelow(int64_t bound, uint64_t& random) {
  random = random * 6364136223846793005U + 1442695040888963407U;
  return static_cast<int64_t>(static_cast<unsigned __int128>(random) * bound >> 64);
}

}  // namespace tdreduce::cpu
