#include <algorithm>
#include <array>
#include <utility>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/select/select_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/select/select_kernel.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// For each mask of up to 8 lanes, the numbers of the lanes that it has.
template <class Key, int kN>
alignas(64) constexpr auto kChosenLanes = [] {
  std::array<std::array<Key, kN>, 1 << kN> table{};
  for (int mask = 0; mask < 1 << kN; ++mask) {
    for (int lane = 0, chosen = 0; lane < kN; ++lane) {
      if ((mask >> lane & 1) != 0) table[mask][chosen++] = lane;
    }
  }
  return table;
}();

template <class Key>
class Selection {
 public:
  static constexpr SelectKernel<Key> kernel() { return {&Encode, &Partition, &Select}; }

 private:
  using V = Vector<Key>;
  using Float = hwy::MakeFloat<Key>;
  using Limits = std::numeric_limits<Key>;
  static constexpr Tag<Key> kTag{};
  static constexpr int64_t kN = kLanes<Key>;
  // Up to here, comparing all pairs costs less than the mispredicted branches of partitions.
  static constexpr int64_t kFewKeys = std::max<int64_t>(2 * kN, 8);

  template <class T>
  static HWY_INLINE V LoadBits(const T* elements) {
    return hn::BitCast(kTag, hn::LoadU(Tag<T>(), elements));
  }

  template <class T>
  static bool EncodeAs(Tile tile, Key flip, Key* HWY_RESTRICT keys) {
    const V largest = Splat<Key>(Limits::max());
    const V infinity = hn::BitCast(kTag, Splat<Float>(kInfinity));
    auto nan = hn::FirstN(kTag, 0);
    if (tile.stride == tile.width) tile.width *= std::exchange(tile.rows, 1);
    Prefetcher prefetcher(tile.ahead, tile.rows * CeilDiv(tile.width, kN));
    for (int64_t row = 0; row < tile.rows; ++row, keys += tile.width) {
      const T* values = static_cast<const T*>(tile.values) + row * tile.stride;
      for (int64_t i = 0; i < tile.width; i += kN) {
        prefetcher.Step<HWY_MAX_BYTES>();
        const V bits = LoadBits(values + i);
        auto kept = hn::FirstN(kTag, std::min(kN, tile.width - i));
        if (tile.weights != nullptr) {
          const V weights = LoadBits(static_cast<const T*>(tile.weights) + row * tile.width + i);
          kept = hn::AndNot(weights == Splat<Key>(0), kept);
        }
        V key = hn::Xor(bits, Splat<Key>(flip));
        if constexpr (std::is_floating_point_v<T>) {
          nan = hn::Or(nan, hn::And(kept, hn::And(bits, largest) > infinity));
          key = hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), largest));
        }
        hn::StoreU(hn::IfThenElse(kept, key, largest), kTag, keys + i);
      }
    }
    return !hn::AllFalse(kTag, nan);
  }

  static bool Encode(const Tile& tile, DType order, Key* keys) {
    if (IsFloat(order)) return EncodeAs<Float>(tile, 0, keys);
    return EncodeAs<Key>(tile, order == DType::kUInt64 ? Limits::min() : 0, keys);
  }

  // Highway's Compress, unless that needs a table: GCC copies those of Highway 1.0 to the stack on
  // every call, which makes selection 8 times slower on AVX2.
  static HWY_INLINE V ToFront(V v, Mask<Key> chosen) {
    if constexpr (kN == 1 || kN > 8) {
      return hn::Compress(v, chosen);
    } else {
      uint8_t bits[8];
      hn::StoreMaskBits(kTag, chosen, bits);
      const V lanes = hn::LoadU(kTag, kChosenLanes<Key, kN>[bits[0]].data());
      return hn::TableLookupLanes(v, hn::IndicesFromVec(kTag, lanes));
    }
  }

  static HWY_INLINE Sides Partition(Key* keys, int64_t count, Key pivot, Key* greater) {
    const V pivots = Splat<Key>(pivot);
    Sides sides;
    // A store in place ends no later than the vector that was just loaded.
    const auto split = [&](V v) HWY_ATTR {
      const auto below = v < pivots;
      const auto above = v > pivots;
      hn::StoreU(ToFront(v, below), kTag, keys + sides.less);
      hn::StoreU(ToFront(v, above), kTag, greater + sides.greater);
      sides.less += hn::CountTrue(kTag, below);
      sides.greater += hn::CountTrue(kTag, above);
    };
    int64_t i = 0;
    for (; i + kN <= count; i += kN) split(hn::LoadU(kTag, keys + i));
    split(hn::IfThenElse(hn::FirstN(kTag, count - i), hn::LoadU(kTag, keys + i), pivots));
    return sides;
  }

  // The key of rank r is the largest that has at most r keys below it.
  static HWY_INLINE void SelectAmongFew(const Key* keys, int64_t count,
                                        std::span<const int64_t> ranks, int64_t first_rank,
                                        Key* found) {
    const V smallest = Splat<Key>(Limits::min());
    std::fill_n(found, ranks.size(), Limits::min());
    for (int64_t i = 0; i < count; i += kN) {
      const V v = hn::IfThenElse(hn::FirstN(kTag, std::min(kN, count - i)),
                                 hn::LoadU(kTag, keys + i), smallest);
      V below = Splat<Key>(0);
      for (int64_t j = 0; j < count; ++j) {
        below = below - hn::VecFromMask(kTag, Splat<Key>(keys[j]) < v);
      }
      for (size_t r = 0; r < ranks.size(); ++r) {
        const auto too_large = below > Splat<Key>(static_cast<Key>(ranks[r] - first_rank));
        found[r] = std::max(
            found[r], hn::GetLane(hn::MaxOfLanes(kTag, hn::IfThenElse(too_large, smallest, v))));
      }
    }
  }

  static HWY_INLINE Key MedianOfThree(const Key* keys, int64_t count, uint64_t& random) {
    const Key a = keys[RandomBelow(count, random)];
    const Key b = keys[RandomBelow(count, random)];
    const Key c = keys[RandomBelow(count, random)];
    return std::max(std::min(a, b), std::min(std::max(a, b), c));
  }

  // Quickselect for several ranks. The greater side goes first, so that whatever still matters
  // lies before the keys in hand, out of reach of stores past their end.
  static void Select(Key* keys, int64_t count, Key* spare, std::span<const int64_t> ranks,
                     int64_t first_rank, Key* found, uint64_t& random) {
    while (count > kFewKeys) {
      const Key pivot = MedianOfThree(keys, count, random);
      const Sides sides = Partition(keys, count, pivot, spare);
      const int64_t first_greater = first_rank + count - sides.greater;
      if (ranks.front() >= first_greater) {
        std::swap(keys, spare);
        count = sides.greater;
        first_rank = first_greater;
        continue;
      }
      size_t rest = ranks.size();
      while (ranks[rest - 1] >= first_greater) --rest;
      if (rest < ranks.size()) {
        Select(spare, sides.greater, keys + sides.less, ranks.subspan(rest), first_greater,
               found + rest, random);
      }
      while (rest > 0 && ranks[rest - 1] >= first_rank + sides.less) found[--rest] = pivot;
      if (rest == 0) return;
      ranks = ranks.first(rest);
      count = sides.less;
    }
    SelectAmongFew(keys, count, ranks, first_rank, found);
  }
};

SelectKernel<int32_t> NarrowKernel() { return Selection<int32_t>::kernel(); }
SelectKernel<int64_t> WideKernel() { return Selection<int64_t>::kernel(); }

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(NarrowKernel);
template <>
SelectKernel<int32_t> SelectKernelFor() {
  return HWY_DYNAMIC_DISPATCH(NarrowKernel)();
}

HWY_EXPORT(WideKernel);
template <>
SelectKernel<int64_t> SelectKernelFor() {
  return HWY_DYNAMIC_DISPATCH(WideKernel)();
}

}  // namespace tdreduce::cpu
#endif
