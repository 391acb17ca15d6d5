// Extrema of integers up to 32 bits, and counts of bytes, in their own width: widening them takes
// three times as long as these loops. The compiler vectorises them for each instruction set.
#include "engine/cpu/shortcuts/narrow_integers.h"

#include <algorithm>
#include <limits>

#include "engine/cpu/shortcuts/switch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/shortcuts/narrow_integers.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/deliver-inl.h"
#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

template <class T>
const T* RowOf(const Tile& tile, int64_t row) {
  return static_cast<const T*>(tile.values) + row * tile.stride;
}

template <class T>
T* SlotOf(ColumnLanes& lanes, int slot) {
  return reinterpret_cast<T*>(lanes.slots[slot]);
}

// Keys are unsigned, and the largest wins. A minimum flips all their bits.
template <class T>
struct Extrema {
  static constexpr bool kBool = std::is_same_v<T, bool>;
  using Key = std::make_unsigned_t<std::conditional_t<kBool, uint8_t, T>>;
  static constexpr Key kSignBit = static_cast<Key>(std::numeric_limits<T>::min());

  static Key FlipOf(const Statistic& statistic) {
    return static_cast<Key>(statistic.smallest ? ~kSignBit : kSignBit);
  }
  static Key KeyOf(Key bits, Key flip) { return static_cast<Key>(kBool ? bits != 0 : bits) ^ flip; }

  static HWY_NOINLINE void HandOver(const Statistic& statistic, const Key* best,
                                    const uint16_t* where, const Destination& destination) {
    const Key flip = FlipOf(statistic);
    const double sign = statistic.smallest ? -1 : 1;
    Deliver<Extremum, /*kHot=*/true>(
        statistic, destination, [=](int64_t j, Origin origin) HWY_ATTR {
          const auto value = static_cast<T>(best[j] ^ flip);
          return Extremum::State{sign * value, origin.first_sample + where[j] * origin.step};
        });
  }

  static void Rows(const Tile& tile, const Statistic& statistic, const Destination& destination) {
    const Key flip = FlipOf(statistic);
    Key best[kMaxTileRows];
    uint16_t where[kMaxTileRows];
    for (int64_t row = 0; row < tile.rows; ++row) {
      const Key* HWY_RESTRICT x = RowOf<Key>(tile, row);
      Key most = 0;
      for (int64_t i = 0; i < tile.width; ++i) most = std::max(most, KeyOf(x[i], flip));
      best[row] = most;
      where[row] = statistic.positioned ? Find(x, tile.width, flip, most) : 0;
    }

    HandOver(statistic, best, where, destination.ForRows(tile.rows));
  }

  static uint16_t Find(const Key* x, int64_t width, Key flip, Key wanted) {
    const Tag<Key> tag;
    const auto bits = Splat<Key>(wanted ^ flip);
    int64_t i = 0;
    for (; i + kLanes<Key> <= width; i += kLanes<Key>) {
      const auto v = hn::LoadU(tag, x + i);
      const intptr_t lane = hn::FindFirstTrue(tag, (kBool ? hn::Min(v, Splat<Key>(1)) : v) == bits);
      if (lane >= 0) return static_cast<uint16_t>(i + lane);
    }
    while (KeyOf(x[i], flip) != wanted) ++i;
    return static_cast<uint16_t>(i);
  }

  static void AddColumns(const Tile& tile, const Statistic& statistic, ColumnLanes& lanes) {
    const Key flip = FlipOf(statistic);
    const int64_t width = tile.width;
    Key* HWY_RESTRICT best = SlotOf<Key>(lanes, 0);
    uint16_t* HWY_RESTRICT where = SlotOf<uint16_t>(lanes, 1);
    if (lanes.rows == 0) {
      std::fill_n(best, width, 0);
      std::fill_n(where, width, 0);
    }
    int64_t row = 0;
    // Four rows share each load and store of `best`.
    for (; row + 4 <= tile.rows && !statistic.positioned; row += 4) {
      const Key* HWY_RESTRICT x = RowOf<Key>(tile, row);
      const int64_t stride = tile.stride;
      for (int64_t i = 0; i < width; ++i) {
        Key most = best[i];
        TDREDUCE_UNROLL for (int k = 0; k < 4; ++k) {
          most = std::max(most, KeyOf(x[k * stride + i], flip));
        }
        best[i] = most;
      }
    }
    for (; row < tile.rows; ++row) {
      const Key* HWY_RESTRICT x = RowOf<Key>(tile, row);
      const auto position = static_cast<uint16_t>(lanes.rows + row);
      if (statistic.positioned) {
        for (int64_t i = 0; i < width; ++i) {
          where[i] = KeyOf(x[i], flip) > best[i] ? position : where[i];
        }
      }
      for (int64_t i = 0; i < width; ++i) best[i] = std::max(best[i], KeyOf(x[i], flip));
    }
    lanes.rows += tile.rows;
  }

  static bool EndColumns(const Statistic& statistic, ColumnLanes& lanes,
                         const Destination& destination) {
    HandOver(statistic, SlotOf<Key>(lanes, 0), SlotOf<uint16_t>(lanes, 1), destination);
    return true;
  }
};

// How many bytes are not 0: any, all and count_nonzero, and the sum and the mean of bools.
struct ByteCounts {
  static HWY_NOINLINE void HandOver(const Statistic& statistic, const uint16_t* counts,
                                    int64_t elements, const Destination& destination) {
    if (statistic.family == Family::kIntegerSum) {
      return Deliver<IntegerSum, /*kHot=*/true>(statistic, destination,
                                                [=](int64_t j, Origin) HWY_ATTR {
                                                  return IntegerSum::State{counts[j], 1};
                                                });
    }
    Deliver<Sum, /*kHot=*/true>(statistic, destination, [=](int64_t j, Origin) HWY_ATTR {
      return Sum::State{{static_cast<double>(counts[j])}, static_cast<double>(elements)};
    });
  }

  static void Rows(const Tile& tile, const Statistic& statistic, const Destination& destination) {
    uint16_t counts[kMaxTileRows];
    for (int64_t row = 0; row < tile.rows; ++row) {
      const uint8_t* HWY_RESTRICT x = RowOf<uint8_t>(tile, row);
      uint16_t count = 0;
      for (int64_t i = 0; i < tile.width; ++i) count += std::min<uint8_t>(x[i], 1);
      counts[row] = count;
    }

    HandOver(statistic, counts, tile.width, destination.ForRows(tile.rows));
  }

  static void AddColumns(const Tile& tile, const Statistic&, ColumnLanes& lanes) {
    const int64_t width = tile.width;
    uint16_t* HWY_RESTRICT counts = SlotOf<uint16_t>(lanes, 0);
    if (lanes.rows == 0) std::fill_n(counts, width, 0);
    for (int64_t row = 0; row < tile.rows; ++row) {
      const uint8_t* HWY_RESTRICT x = RowOf<uint8_t>(tile, row);
      for (int64_t i = 0; i < width; ++i) counts[i] += std::min<uint8_t>(x[i], 1);
    }
    lanes.rows += tile.rows;
  }

  static bool EndColumns(const Statistic& statistic, ColumnLanes& lanes,
                         const Destination& destination) {
    HandOver(statistic, SlotOf<uint16_t>(lanes, 0), lanes.rows, destination);
    return true;
  }
};

template <class Loops>
constexpr Kernel kKernelOf = {&Loops::Rows, &Loops::AddColumns, &Loops::EndColumns};

const Kernel* ChooseNarrowKernel(const Statistic& statistic, DType dtype) {
  if (statistic.family == Family::kExtremum && statistic.term == Term::kValue) {
    if (dtype == DType::kBool) return &kKernelOf<Extrema<bool>>;
    if (dtype == DType::kInt8) return &kKernelOf<Extrema<int8_t>>;
    if (dtype == DType::kUInt8) return &kKernelOf<Extrema<uint8_t>>;
    if (dtype == DType::kInt16) return &kKernelOf<Extrema<int16_t>>;
    if (dtype == DType::kUInt16) return &kKernelOf<Extrema<uint16_t>>;
    if (dtype == DType::kInt32) return &kKernelOf<Extrema<int32_t>>;
    if (dtype == DType::kUInt32) return &kKernelOf<Extrema<uint32_t>>;
  }
  const bool sums = statistic.family == Family::kSum || statistic.family == Family::kIntegerSum;
  const bool counts = statistic.term == Term::kIsNonzero ||
                      (dtype == DType::kBool && statistic.term == Term::kValue);
  return sums && counts && SizeOf(dtype) == 1 ? &kKernelOf<ByteCounts> : nullptr;
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseNarrowKernel);
const Kernel* NarrowKernel(const Statistic& statistic, DType dtype) {
  if (!ShortcutsEnabled()) return nullptr;
  return HWY_DYNAMIC_DISPATCH(ChooseNarrowKernel)(statistic, dtype);
}

}  // namespace tdreduce::cpu
#endif
