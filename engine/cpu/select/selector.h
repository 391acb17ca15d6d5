#pragma once

#include <cstdint>
#include <span>

#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/select/select_kernel.h"
#include "engine/support/arithmetic.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// How many keys one thread selects from by itself: they and their spare stay in its cache.
template <class Key>
inline constexpr int64_t kLocalKeys = (512 << 10) / sizeof(Key);

// This thread's room for that many keys, and padding. The selections below overwrite it.
template <class Key>
Key* LocalKeys();

// Sets found[i] to the key of rank ranks[i], for increasing ranks and at most kLocalKeys keys. The
// keys and the kMaxLanes after them are left in any state; the rest of LocalKeys() is not touched.
template <class Key>
void SelectLocally(const SelectKernel<Key>& kernel, std::span<Key> keys,
                   std::span<const int64_t> ranks, Key* found);

// The same for any number of keys on one thread. `spare` is as long, and has padding too.
template <class Key>
void SelectWithSpare(const SelectKernel<Key>& kernel, std::span<Key> keys, Key* spare,
                     std::span<const int64_t> ranks, Key* found);

// The keys of a larger cell lie in pieces, each followed by padding.
inline constexpr int64_t kPieceKeys = 1 << 15;
inline constexpr int64_t kPiecePitch = kPieceKeys + kMaxLanes;
constexpr int64_t PaddedKeys(int64_t count) {
  return count + CeilDiv(count, kPieceKeys) * kMaxLanes;
}

// The same for `count` keys in pieces, on all threads. Returns early once `cancellation` fires.
template <class Key>
void SelectInParallel(const SelectKernel<Key>& kernel, Key* keys, int64_t count,
                      std::span<const int64_t> ranks, Key* found, Workers& workers,
                      const Cancellation& cancellation);

}  // namespace tdreduce::cpu
