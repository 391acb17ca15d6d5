#include "engine/cpu/select/selector.h"

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "engine/cpu/runtime/ranges.h"

namespace tdreduce::cpu {
namespace {

struct Scratch {
  alignas(64) std::byte keys[(kLocalKeys<int64_t> + kMaxLanes) * 8];
  alignas(64) std::byte spare[(kLocalKeys<int64_t> + kMaxLanes) * 8];
  // Unpredictable, so that no input makes every pivot a bad one.
  uint64_t random = std::random_device()();

  template <class Key>
  Key* spare_keys() {
    return reinterpret_cast<Key*>(spare);
  }
};

// The keys of a range of ranks, spread over the pieces.
template <class Key>
struct Band {
  std::vector<std::span<Key>> pieces;
  int64_t count = 0;
  int64_t first_rank = 0;
};

// Quickselect in which all threads partition, each piece by itself. The thread that waits for them
// may run other tasks meanwhile, so no scratch is held across a parallel loop.
template <class Key>
class ParallelSelection {
 public:
  ParallelSelection(const SelectKernel<Key>& kernel, Workers& workers,
                    const Cancellation& cancellation)
      : kernel_(kernel), workers_(workers), cancellation_(cancellation) {}

  void Select(Band<Key> band, std::span<const int64_t> ranks, Key* found) const {
    while (!ranks.empty()) {
      if (band.count <= kLocalKeys<Key>) return Finish(band, ranks, found);
      const Key pivot = PivotNear(band, ranks[ranks.size() / 2]);
      Band<Key> greater = Partition(band, pivot);
      if (!cancellation_.Check().ok()) return;
      const size_t below = RanksBelow(ranks, band.first_rank + band.count);
      const size_t settled = RanksBelow(ranks, greater.first_rank);
      std::fill(found + below, found + settled, pivot);
      // The greater keys go first, because stores past the end of the lesser keys land on these.
      Select(std::move(greater), ranks.subspan(settled), found + settled);
      ranks = ranks.first(below);
    }
  }

 private:
  static size_t RanksBelow(std::span<const int64_t> ranks, int64_t bound) {
    return std::ranges::lower_bound(ranks, bound) - ranks.begin();
  }

  // Aims a little to the far side of the rank, so that it most likely ends up in the smaller part,
  // near its edge. The next pivot then cuts that part to a sliver.
  Key PivotNear(const Band<Key>& band, int64_t rank) const {
    constexpr int64_t kSamples = 512;
    constexpr int64_t kMargin = 24;  // Two standard deviations of a sample's rank, at the median.
    Scratch& scratch = ThreadScratch<Scratch>();
    Key* samples = LocalKeys<Key>();
    const int64_t stride = band.count / kSamples;
    auto piece = band.pieces.begin();
    for (int64_t i = 0, passed = 0; i < kSamples; ++i) {
      const int64_t position = i * stride + RandomBelow(stride, scratch.random);
      while (position - passed >= std::ssize(*piece)) passed += std::ssize(*piece++);
      samples[i] = (*piece)[position - passed];
    }
    int64_t aim = (rank - band.first_rank) * kSamples / band.count;
    aim += aim < kSamples / 2 ? kMargin : -kMargin;
    Key pivot = 0;
    SelectLocally<Key>(kernel_, {samples, kSamples}, {&aim, 1}, &pivot);
    return pivot;
  }

  // Shrinks the band to its keys below the pivot, and returns those above, which follow them.
  Band<Key> Partition(Band<Key>& band, Key pivot) const {
    Band<Key> greater{band.pieces};
    workers_.Run(std::ssize(band.pieces), band.count, [&](int64_t begin, int64_t end) {
      Key* spare = ThreadScratch<Scratch>().spare_keys<Key>();
      for (int64_t i = begin; i < end && cancellation_.Check().ok(); ++i) {
        const std::span<Key> piece = band.pieces[i];
        const Sides sides = kernel_.partition(piece.data(), std::ssize(piece), pivot, spare);
        band.pieces[i] = piece.first(sides.less);
        greater.pieces[i] = piece.subspan(sides.less, sides.greater);
        std::copy_n(spare, sides.greater, greater.pieces[i].data());
      }
    });
    const int64_t end_rank = band.first_rank + std::exchange(band.count, 0);
    for (const std::span<Key> piece : band.pieces) band.count += std::ssize(piece);
    for (const std::span<Key> piece : greater.pieces) greater.count += std::ssize(piece);
    greater.first_rank = end_rank - greater.count;
    return greater;
  }

  void Finish(const Band<Key>& band, std::span<const int64_t> ranks, Key* found) const {
    Scratch& scratch = ThreadScratch<Scratch>();
    Key* end = LocalKeys<Key>();
    for (const std::span<Key> piece : band.pieces) end = std::ranges::copy(piece, end).out;
    kernel_.select(LocalKeys<Key>(), band.count, scratch.spare_keys<Key>(), ranks, band.first_rank,
                   found, scratch.random);
  }

  const SelectKernel<Key>& kernel_;
  Workers& workers_;
  const Cancellation& cancellation_;
};

}  // namespace

template <class Key>
Key* LocalKeys() {
  return reinterpret_cast<Key*>(ThreadScratch<Scratch>().keys);
}

template <class Key>
void SelectLocally(const SelectKernel<Key>& kernel, std::span<Key> keys,
                   std::span<const int64_t> ranks, Key* found) {
  SelectWithSpare(kernel, keys, ThreadScratch<Scratch>().spare_keys<Key>(), ranks, found);
}

template <class Key>
void SelectWithSpare(const SelectKernel<Key>& kernel, std::span<Key> keys, Key* spare,
                     std::span<const int64_t> ranks, Key* found) {
  kernel.select(keys.data(), std::ssize(keys), spare, ranks, 0, found,
                ThreadScratch<Scratch>().random);
}

template <class Key>
void SelectInParallel(const SelectKernel<Key>& kernel, Key* keys, int64_t count,
                      std::span<const int64_t> ranks, Key* found, Workers& workers,
                      const Cancellation& cancellation) {
  Band<Key> band{.count = count};
  for (int64_t i = 0; i < CeilDiv(count, kPieceKeys); ++i) {
    band.pieces.emplace_back(keys + i * kPiecePitch, PartOf(count, kPieceKeys, i).size());
  }
  ParallelSelection(kernel, workers, cancellation).Select(std::move(band), ranks, found);
}

template int32_t* LocalKeys();
template void SelectLocally(const SelectKernel<int32_t>&, std::span<int32_t>,
                            std::span<const int64_t>, int32_t*);
template void SelectWithSpare(const SelectKernel<int32_t>&, std::span<int32_t>, int32_t*,
                              std::span<const int64_t>, int32_t*);
template void SelectInParallel(const SelectKernel<int32_t>&, int32_t*, int64_t,
                               std::span<const int64_t>, int32_t*, Workers&, const Cancellation&);
template int64_t* LocalKeys();
template void SelectLocally(const SelectKernel<int64_t>&, std::span<int64_t>,
                            std::span<const int64_t>, int64_t*);
template void SelectWithSpare(const SelectKernel<int64_t>&, std::span<int64_t>, int64_t*,
                              std::span<const int64_t>, int64_t*);
template void SelectInParallel(const SelectKernel<int64_t>&, int64_t*, int64_t,
                               std::span<const int64_t>, int64_t*, Workers&, const Cancellation&);

}  // namespace tdreduce::cpu
