#pragma once

#include <cstdint>

#include "engine/stats/keys.h"

// What one reading of the samples tells of the keys within an interval. engine/core narrows the
// intervals from reading to reading, until it knows the keys of the ranks that it wants.
namespace tdreduce {

// A tally is 8-byte words: these, and then its bins or its list. The extremes are kept as distances
// from the interval's ends, so that all zeros is an empty tally and they merge as maxima.
enum TallyWord : uint8_t {
  kTallyCount,
  kTallyAboveLow,       // How far the largest key lies above the interval's low end.
  kTallyBelowHigh,      // How far the smallest lies below its high end.
  kTallyLargestWeight,  // Its bits, in a weighted step.
  kTallyHeaderWords,
};

// A bin is a count, and in a weighted step the low and the high word of a Mass.
constexpr int64_t BinWords(bool weighted) { return weighted ? 3 : 1; }
// An entry of a list is a key, and in a weighted step its mass. Entries come in any order.
constexpr int64_t EntryWords(bool weighted) { return weighted ? 2 : 1; }

// The intervals of a cell are disjoint and in order. Those of length 0 only pad, and come first.
struct KeyInterval {
  static constexpr int32_t kListed = -1;

  int64_t low = INT64_MIN;
  uint64_t span = 0;   // From the low end to the high end, which both belong to it.
  int32_t offset = 0;  // Of its tally, in words.
  int32_t length = 0;  // In bins or entries. Keys past the end of a list are only counted.
  int32_t shift = 0;   // A key's bin is its distance, shifted right by this. Or kListed.
  int32_t mass_exponent = 0;

  // Larger than `span` for a key outside.
  constexpr uint64_t DistanceOf(int64_t key) const {
    return static_cast<uint64_t>(key) - static_cast<uint64_t>(low);
  }
  constexpr int64_t KeyAt(uint64_t distance) const {
    return static_cast<int64_t>(static_cast<uint64_t>(low) + distance);
  }
  constexpr int64_t words(bool weighted) const {
    return kTallyHeaderWords +
           length * (shift == kListed ? EntryWords(weighted) : BinWords(weighted));
  }
};

inline constexpr int64_t kKeyIntervalWords = sizeof(KeyInterval) / sizeof(int64_t);

// The one of a cell's intervals that holds the key, or null. There is at least one.
constexpr const KeyInterval* FindInterval(const KeyInterval* intervals, int32_t count,
                                          int64_t key) {
  for (; count > 1; count -= count / 2) {
    intervals += intervals[count / 2].low <= key ? count / 2 : 0;
  }
  return intervals->length > 0 && intervals->DistanceOf(key) <= intervals->span ? intervals
                                                                                : nullptr;
}

// A weighted bin is three words, as BinWords says. These read and add to the Mass in its last two.
constexpr Mass MassOfBin(const uint64_t* bin) { return Mass{bin[2]} << 64 | bin[1]; }
constexpr void AddMassToBin(Mass mass, uint64_t* bin) {
  mass += MassOfBin(bin);
  bin[1] = static_cast<uint64_t>(mass);
  bin[2] = static_cast<uint64_t>(mass >> 64);
}

// These take the words of all tallies, among which the interval has its offset. A list's entries
// need no clearing.
void ClearTally(const KeyInterval& interval, bool weighted, uint64_t* tallies);
void MergeTally(const KeyInterval& interval, bool weighted, const uint64_t* others,
                uint64_t* tallies);

}  // namespace tdreduce
