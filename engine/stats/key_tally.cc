#include "engine/stats/key_tally.h"

#include <algorithm>

namespace tdreduce {

void ClearTally(const KeyInterval& interval, bool weighted, uint64_t* tallies) {
  if (interval.length == 0) return;
  const bool is_listed = interval.shift == KeyInterval::kListed;
  std::fill_n(tallies + interval.offset,
              is_listed ? int64_t{kTallyHeaderWords} : interval.words(weighted), 0);
}

void MergeTally(const KeyInterval& interval, bool weighted, const uint64_t* others,
                uint64_t* tallies) {
  if (interval.length == 0) return;
  const uint64_t* __restrict theirs = others + interval.offset;
  uint64_t* __restrict ours = tallies + interval.offset;
  const uint64_t more = theirs[kTallyCount];
  if (more == 0) return;
  const uint64_t length = interval.length;
  const uint64_t listed = std::min(ours[kTallyCount], length);
  // Only the bins from the smallest key's to the largest's have anything.
  const uint64_t nearest = interval.span - theirs[kTallyBelowHigh];
  const uint64_t farthest = theirs[kTallyAboveLow];
  ours[kTallyCount] += more;
  for (int word = kTallyAboveLow; word < kTallyHeaderWords; ++word) {
    ours[word] = std::max(ours[word], theirs[word]);
  }
  theirs += kTallyHeaderWords;
  ours += kTallyHeaderWords;

  if (interval.shift == KeyInterval::kListed) {
    const uint64_t words = EntryWords(weighted);
    std::copy_n(theirs, std::min(more, length - listed) * words, ours + listed * words);
    return;
  }
  const uint64_t first = nearest >> interval.shift;
  const uint64_t end = (farthest >> interval.shift) + 1;
  if (!weighted) {
    for (uint64_t bin = first; bin < end; ++bin) ours[bin] += theirs[bin];
    return;
  }
  for (uint64_t at = first * BinWords(true); at < end * BinWords(true); at += BinWords(true)) {
    ours[at] += theirs[at];
    AddMassToBin(MassOfBin(theirs + at), ours + at);
  }
}

}  // namespace tdreduce
