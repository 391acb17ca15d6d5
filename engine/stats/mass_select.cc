#include "engine/stats/mass_select.h"

#include <algorithm>
#include <random>

namespace tdreduce {
namespace {

MassedKey WithMass(int64_t key) { return {key, 1}; }
MassedKey WithMass(MassedKey sample) { return sample; }

struct Front {
  size_t count = 0;
  Mass mass = 0;
};

// Moves the keys up to `bound` to the front, with no branch to mispredict, and totals them.
template <class Sample>
Front MoveToFront(std::span<Sample> samples, int64_t bound) {
  Front front;
  for (Sample& place : samples) {
    const Sample sample = place;
    const auto moves = static_cast<uint64_t>(WithMass(sample).key <= bound);
    place = samples[front.count];
    samples[front.count] = sample;
    front.count += moves;
    front.mass += WithMass(sample).mass & -moves;
  }
  return front;
}

// Unpredictable, so that no input makes every pivot a bad one.
template <class Sample>
int64_t RandomPivot(std::span<Sample> samples) {
  thread_local std::mt19937_64 random(std::random_device{}());
  std::uniform_int_distribution<size_t> place(0, samples.size() - 1);
  const int64_t a = WithMass(samples[place(random)]).key;
  if (samples.size() < 32) return a;
  const int64_t b = WithMass(samples[place(random)]).key;
  const int64_t c = WithMass(samples[place(random)]).key;
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

// Keys equal to the pivot go to the greater side. When a pivot turns out to be the least key, all
// its equals are split off and their ranks settled at once, so that repeats cannot stall it.
template <class Sample>
void QuickselectByMass(std::span<Sample> samples, std::span<const Mass> ranks, Mass first_rank,
                       int64_t* found) {
  while (!ranks.empty()) {
    const int64_t pivot = RandomPivot(samples);
    Front front = pivot == INT64_MIN ? Front() : MoveToFront(samples, pivot - 1);
    const bool settles = front.count == 0;
    if (settles) front = MoveToFront(samples, pivot);
    const size_t within =
        front.count == samples.size()
            ? ranks.size()
            : std::ranges::lower_bound(ranks, first_rank + front.mass) - ranks.begin();
    if (settles) {
      std::fill_n(found, within, pivot);
    } else if (within == ranks.size()) {
      samples = samples.first(front.count);
      continue;
    } else {
      QuickselectByMass(samples.first(front.count), ranks.first(within), first_rank, found);
    }
    samples = samples.subspan(front.count);
    ranks = ranks.subspan(within);
    first_rank += front.mass;
    found += within;
  }
}

}  // namespace

void SelectByMass(std::span<MassedKey> samples, std::span<const Mass> ranks, Mass first_rank,
                  int64_t* found) {
  QuickselectByMass(samples, ranks, first_rank, found);
}

void SelectByMass(std::span<int64_t> samples, std::span<const Mass> ranks, Mass first_rank,
                  int64_t* found) {
  QuickselectByMass(samples, ranks, first_rank, found);
}

}  // namespace tdreduce
