// Top-k. Few samples can enter a state, so vectors compare all with a bound and pick out those few.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/wide/wide_kernel.h"
#include "engine/stats/wide/top_k.h"
#include "engine/tensor/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/wide/top_k_kernel.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Up to this k a state is kept sorted. Above it, it is a heap with the worst on top until the end.
constexpr int64_t kMaxSortedK = 64;
// The k-th largest of so many groups' maxima is a bound that not many more than k samples reach.
constexpr int64_t kGroups = 64;
constexpr int64_t kMaxGroupedK = 48;

// One cell's state while it is gathered.
class Leaders {
 public:
  Leaders(const TopK& top, std::byte* state)
      : ranking_(top.ranking()),
        k_(top.k()),
        count_(TopK::CountOf(state)),
        held_(TopK::SamplesOf(state)) {}

  bool full() const { return count_ == k_; }
  uint64_t worst_bits() const { return held_[k_ <= kMaxSortedK ? k_ - 1 : 0].bits; }

  // The sample is later than all before it, so it loses a tie.
  void Offer(RankedSample sample) {
    const uint64_t key = ranking_.KeyOf(sample.bits);
    if (full() && key <= ranking_.KeyOf(worst_bits())) return;
    if (k_ > kMaxSortedK) return Push(sample);
    int64_t place = full() ? k_ - 1 : count_++;
    for (; place > 0 && ranking_.KeyOf(held_[place - 1].bits) < key; --place) {
      held_[place] = held_[place - 1];
    }
    held_[place] = sample;
  }

  // Whether Fill may be used: the state is empty, and of the kind that is kept sorted.
  bool is_blank() const { return count_ == 0 && k_ <= kMaxSortedK; }
  // Takes the first k of `count` samples that are in order, best first.
  template <class SampleAt>
  void Fill(int64_t count, SampleAt sample_at) {
    count_ = std::min(count, k_);
    for (int64_t i = 0, end = count_; i < end; ++i) held_[i] = sample_at(i);
  }

  void Finish() {
    if (k_ > kMaxSortedK) std::sort(held_, held_ + count_, ranking_);
  }

 private:
  HWY_NOINLINE void Push(RankedSample sample) {
    if (!full()) {
      held_[count_++] = sample;
      if (full()) std::make_heap(held_, held_ + k_, ranking_);
      return;
    }
    std::pop_heap(held_, held_ + k_, ranking_);
    held_[k_ - 1] = sample;
    std::push_heap(held_, held_ + k_, ranking_);
  }

  const Ranking ranking_;
  const int64_t k_;
  int64_t& count_;
  RankedSample* const held_;
};

// Reads tiles of T. Elements are compared as scores, which are their bits with some flipped so that
// the better is the larger. No comparison rules out a NaN: Leaders see to those.
template <class T>
class Sifter {
 public:
  Sifter(const WideTask& task, const Block& block)
      : task_(task),
        top_(static_cast<const TopK&>(*task.step.statistic)),
        block_(block),
        tile_(block.tile),
        flip_(FlipOf(top_.ranking())) {}

  void Run() {
    if (!block_.row_per_cell) return SiftColumns();
    Prefetcher prefetcher(tile_.ahead, tile_.rows * CeilDiv(tile_.width, kN));
    for (int64_t row = 0; row < tile_.rows; ++row) SiftRow(row, prefetcher);
  }

 private:
  using Bits = hwy::MakeUnsigned<T>;
  static constexpr Tag<T> kTag{};
  static constexpr int64_t kN = kLanes<T>;
  static constexpr bool kIsReal = std::is_floating_point_v<T>;
  using Limits = std::numeric_limits<T>;
  static constexpr T kWorst = kIsReal ? -Limits::infinity() : Limits::min();
  static constexpr T kBest = kIsReal ? Limits::infinity() : Limits::max();

  static Bits FlipOf(const Ranking& ranking) {
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    if (kIsReal) return ranking.largest ? 0 : kSign;
    return (ranking.order == DType::kUInt64 ? kSign : 0) ^ (ranking.largest ? 0 : ~Bits{0});
  }

  const T* Row(int64_t row) const {
    return static_cast<const T*>(tile_.values) + row * tile_.stride;
  }
  const T* Weights(int64_t row) const {
    return tile_.weights == nullptr ? nullptr
                                    : static_cast<const T*>(tile_.weights) + row * tile_.width;
  }
  Leaders LeadersOf(int64_t i) const { return {top_, task_.StateOf(block_.cells.begin + i)}; }

  HWY_INLINE Vector<T> Scores(const T* values) const {
    return hn::Xor(LoadAs<T>(values), SplatBits<T>(flip_));
  }

  // No lower score can enter the state.
  T BoundOf(const Leaders& leaders) const {
    if (!leaders.full()) return kWorst;
    if constexpr (kIsReal) {
      const bool largest = top_.ranking().largest;
      const double worst = std::bit_cast<double>(leaders.worst_bits()) * (largest ? 1 : -1);
      if (std::isnan(worst)) return largest ? kBest : kWorst;
      const auto rounded = static_cast<T>(worst);
      return rounded > worst ? rounded : std::nextafter(rounded, kBest);
    } else {
      const auto worst = static_cast<T>(leaders.worst_bits() ^ flip_);
      return worst < kBest ? worst + 1 : worst;
    }
  }

  // Bit i is set if element `first + i` of the row may enter its state.
  HWY_INLINE uint32_t Candidates(const T* values, const T* weights, int64_t first,
                                 Vector<T> bounds) const {
    auto passes = hn::Not(Scores(values + first) < bounds);
    if (weights != nullptr) passes = hn::AndNot(LoadAs<T>(weights + first) == Splat<T>(0), passes);
    std::array<uint8_t, 8> bytes{};
    hn::StoreMaskBits(kTag, passes, bytes.data());
    // A load that is wider than that store would have to wait for it, and take 5 times as long.
    std::conditional_t<(kN > 8), uint16_t, uint8_t> lanes = 0;
    std::memcpy(&lanes, bytes.data(), sizeof(lanes));
    return first + kN <= tile_.width ? lanes : lanes & ((1U << (tile_.width - first)) - 1);
  }

  RankedSample SampleOf(T value, int64_t sample) const {
    using Held = std::conditional_t<kIsReal, double, T>;
    return {std::bit_cast<uint64_t>(Held{value}), block_.samples.begin + sample};
  }

  // A score that at least k elements of the row reach, or that is the worst.
  T BoundFromGroups(const T* values, const T* weights, Prefetcher& prefetcher) const {
    constexpr int64_t kVectors = kGroups / kN;
    Vector<T> maxima[kVectors];
    for (Vector<T>& each : maxima) each = Splat<T>(kWorst);
    for (int64_t first = 0; first + kGroups <= tile_.width; first += kGroups) {
      TDREDUCE_UNROLL
      for (int64_t i = 0; i < kVectors; ++i) {
        prefetcher.template Step<kN * sizeof(T)>();
        const Vector<T> scores = Scores(values + first + i * kN);
        auto rises = scores > maxima[i];
        if (weights != nullptr) {
          rises = hn::AndNot(LoadAs<T>(weights + first + i * kN) == Splat<T>(0), rises);
        }
        maxima[i] = hn::IfThenElse(rises, scores, maxima[i]);
      }
    }
    alignas(64) T each[kGroups];
    for (int64_t i = 0; i < kVectors; ++i) hn::Store(maxima[i], kTag, each + i * kN);
    // The least of those that fewer than k are above.
    Vector<T> bound = Splat<T>(kBest);
    using Signed = hwy::MakeSigned<T>;
    constexpr Tag<Signed> kSigned{};
    for (const Vector<T>& own : maxima) {
      auto above = hn::Zero(kSigned);
      for (const T other : each) {
        above = above - hn::BitCast(kSigned, hn::VecFromMask(kTag, Splat<T>(other) > own));
      }
      const auto leads = hn::RebindMask(kTag, above < Splat<Signed>(top_.k()));
      bound = hn::IfThenElse(hn::And(leads, own < bound), own, bound);
    }
    hn::Store(bound, kTag, each);
    return *std::min_element(each, each + kN);
  }

  // Lists the row's candidates, and returns their number. It gives up once there are over `most`.
  int64_t List(const T* values, const T* weights, T bound, int64_t most, uint16_t* listed,
               Prefetcher* prefetcher) const {
    int64_t count = 0;
    for (int64_t first = 0; first < tile_.width && count <= most; first += kN) {
      if (prefetcher != nullptr) prefetcher->template Step<kN * sizeof(T)>();
      uint32_t lanes = Candidates(values, weights, first, Splat<T>(bound));
      // A vector seldom has two, and writing one whether or not it is there saves a branch.
      do {
        listed[count] = static_cast<uint16_t>(first + std::countr_zero(lanes | 1U << kN));
        count += lanes != 0 ? 1 : 0;
        lanes &= lanes - 1;
      } while (lanes != 0);
    }
    return count;
  }

  // Sorts a row of at most kFewSamples by counting what beats each element, which has no branch to
  // mispredict. Returns false, having done nothing, if the row has a NaN.
  bool RankRow(const T* values, Leaders& leaders) const {
    using Signed = hwy::MakeSigned<T>;
    constexpr Tag<Signed> kSigned{};
    const int64_t width = tile_.width;
    alignas(64) T scores[kFewSamples];
    for (int64_t first = 0; first < width; first += kN) {
      const Vector<T> own =
          hn::IfThenElseZero(hn::FirstN(kTag, width - first), Scores(values + first));
      if (!hn::AllTrue(kTag, own == own)) return false;  // NOLINT(misc-redundant-expression)
      hn::Store(own, kTag, scores + first);
    }
    alignas(64) Signed ranks[kFewSamples];
    for (int64_t first = 0; first < width; first += kN) {
      const Vector<T> own = hn::Load(kTag, scores + first);
      const auto places = LaneNumbers<Signed>() + Splat<Signed>(static_cast<Signed>(first));
      auto ahead = hn::Zero(kSigned);
      for (int64_t i = 0; i < width; ++i) {
        const Vector<T> other = Splat<T>(scores[i]);
        const auto is_earlier =
            hn::RebindMask(kTag, Splat<Signed>(static_cast<Signed>(i)) < places);
        const auto beats = hn::Or(other > own, hn::And(other == own, is_earlier));
        ahead = ahead - hn::BitCast(kSigned, hn::VecFromMask(kTag, beats));
      }
      hn::Store(ahead, kSigned, ranks + first);
    }
    uint8_t order[kFewSamples];
    for (int64_t i = 0; i < width; ++i) order[ranks[i]] = static_cast<uint8_t>(i);
    leaders.Fill(width, [&](int64_t i) { return SampleOf(values[order[i]], order[i]); });
    return true;
  }

  void SiftRow(int64_t row, Prefetcher& prefetcher) const {
    const T* const values = Row(row);
    const T* const weights = Weights(row);
    Leaders leaders = LeadersOf(row);
    const bool is_short = tile_.width <= kFewSamples && weights == nullptr && leaders.is_blank();
    if (is_short && RankRow(values, leaders)) return;
    T bound = BoundOf(leaders);
    const bool has_groups = top_.k() <= kMaxGroupedK && tile_.width >= kGroups;
    const int64_t most = has_groups ? 2 * top_.k() : kTileElements;
    uint16_t listed[kTileElements + 1];
    int64_t count = has_groups && !leaders.full()
                        ? most + 1
                        : List(values, weights, bound, most, listed, &prefetcher);
    if (count > most) {
      bound = std::max(bound, BoundFromGroups(values, weights, prefetcher));
      count = List(values, weights, bound, kTileElements, listed, nullptr);
    }
    for (int64_t i = 0; i < count; ++i) leaders.Offer(SampleOf(values[listed[i]], listed[i]));
  }

  void SiftColumns() const {
    T bounds[kMaxColumns + kMaxLanes];
    for (int64_t i = 0; i < RoundUp(tile_.width, kN); ++i) {
      bounds[i] = i < tile_.width ? BoundOf(LeadersOf(i)) : kWorst;
    }
    Prefetcher prefetcher(tile_.ahead, tile_.rows * CeilDiv(tile_.width, kN));
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const T* const values = Row(row);
      for (int64_t first = 0; first < tile_.width; first += kN) {
        prefetcher.template Step<kN * sizeof(T)>();
        for (uint32_t lanes = Candidates(values, Weights(row), first, LoadAs<T>(bounds + first));
             lanes != 0; lanes &= lanes - 1) {
          const int64_t column = first + std::countr_zero(lanes);
          Leaders leaders = LeadersOf(column);
          leaders.Offer(SampleOf(values[column], row));
          bounds[column] = BoundOf(leaders);
        }
      }
    }
  }

  const WideTask& task_;
  const TopK& top_;
  const Block& block_;
  const Tile tile_;
  const Bits flip_;
};

void GatherLeaders(const WideTask& task) {
  const auto& top = static_cast<const TopK&>(*task.step.statistic);
  std::memset(task.states, 0, task.cells.size() * top.traits().bytes());
  const auto type_of = [&](const StepSource& source) {
    if (top.ranking().order != DType::kFloat64) return TileType::kInt64;
    return FitsFloat32(task.stage.inputs[source.input].dtype) ? TileType::kFloat
                                                              : TileType::kDouble;
  };
  task.ForEachBlock(task.cells, type_of, [&](const Block& block, TileType type) {
    if (type == TileType::kFloat) return Sifter<float>(task, block).Run();
    if (type == TileType::kDouble) return Sifter<double>(task, block).Run();
    Sifter<int64_t>(task, block).Run();
  });
  for (int64_t cell = task.cells.begin; cell < task.cells.end; ++cell) {
    Leaders(top, task.StateOf(cell)).Finish();
  }
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(GatherLeaders);
void GatherTopK(const WideTask& task) { HWY_DYNAMIC_DISPATCH(GatherLeaders)(task); }

}  // namespace tdreduce::cpu
#endif
