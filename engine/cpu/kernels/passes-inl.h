// The steps of the inner loops, along rows and down columns, for any accumulator.
#if defined(TDREDUCE_CPU_PASSES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_PASSES_INL_H_
#undef TDREDUCE_CPU_PASSES_INL_H_
#else
#define TDREDUCE_CPU_PASSES_INL_H_
#endif

#include <algorithm>

#include "engine/cpu/kernels/kernel.h"
#include "engine/cpu/runtime/stream_prefetcher.h"
#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

// An accumulator's slots, with the sum of the weights, and what both loops do with them.
template <class Accumulator>
struct Slots {
  using Element = typename Accumulator::Element;
  using Lane = typename Accumulator::Lane;
  using V = Vector<Lane>;

  static constexpr bool kWeighted = Accumulator::kWeighted;
  static constexpr int64_t kN = kLanes<Lane>;
  // With weights, one more slot holds their sum, and for doubles another its rounding error.
  static constexpr bool kCompensatedCount = kWeighted && std::is_same_v<Element, double>;
  static constexpr int kCount = Accumulator::kSlots;
  static constexpr int kSlots =
      Accumulator::kSlots + (kWeighted ? 1 : 0) + (kCompensatedCount ? 1 : 0);
  static_assert(kSlots <= ColumnLanes::kMaxSlots && kN <= kMaxLanes);

  static HWY_INLINE const Element* At(const Tile& tile, int64_t row, int64_t column) {
    return static_cast<const Element*>(tile.values) + row * tile.stride + column;
  }

  static HWY_INLINE Batch<Lane, kWeighted> Read(const Tile& tile, int64_t row, int64_t column,
                                                V position) {
    const int64_t dense = row * tile.width + column;
    Batch<Lane, kWeighted> batch{LoadAs<Lane>(At(tile, row, column)), position, Splat<Lane>(0),
                                 Splat<Lane>(1)};
    if constexpr (kWeighted) {
      batch.weight = tile.weights != nullptr
                         ? LoadAs<Lane>(static_cast<const Element*>(tile.weights) + dense)
                         : hn::IfThenElseZero(batch.x == batch.x, batch.weight);
    }
    if constexpr (Accumulator::kReadsResiduals) {
      if (tile.residuals != nullptr) batch.residual = LoadAs<Lane>(tile.residuals + dense);
    }
    return batch;
  }

  static HWY_INLINE Lane* In(ColumnLanes& lanes, int slot) {
    return reinterpret_cast<Lane*>(lanes.slots[slot]);
  }

  static HWY_INLINE double CountOf(const Lane* lane, int64_t elements) {
    if constexpr (kCompensatedCount) return lane[kCount] + lane[kCount + 1];
    if constexpr (kWeighted) return static_cast<double>(lane[kCount]);
    return static_cast<double>(elements);
  }

  HWY_INLINE void Reset(const Accumulator& accumulator) {
    accumulator.Reset(v);
    TDREDUCE_UNROLL for (int s = kCount; s < kSlots; ++s) v[s] = Splat<Lane>(0);
  }

  template <class AnyBatch>
  HWY_INLINE void Add(const Accumulator& accumulator, const AnyBatch& batch) {
    accumulator.Add(v, batch);
    AddWeight(batch.weight);
  }

  HWY_INLINE void Combine(const Accumulator& accumulator, const Slots& other) {
    accumulator.Combine(v, other.v);
    if constexpr (kWeighted) AddWeight(other.v[kCount]);
    if constexpr (kCompensatedCount) v[kCount + 1] = v[kCount + 1] + other.v[kCount + 1];
  }

  // Leaves the combination of all lanes in lane 0.
  HWY_INLINE void CombineLanes(const Accumulator& accumulator) {
    if constexpr (kN > 1) {
      using Index = hwy::MakeSigned<Lane>;
      TDREDUCE_UNROLL for (int distance = kN / 2; distance > 0; distance /= 2) {
        const auto partner =
            hn::IndicesFromVec(Tag<Lane>(), hn::Xor(LaneNumbers<Index>(), Splat<Index>(distance)));
        Slots other;
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) {
          other.v[s] = hn::TableLookupLanes(v[s], partner);
        }
        Combine(accumulator, other);
      }
    }
  }

  HWY_INLINE void AddWeight(V weight) {
    if constexpr (kCompensatedCount) {
      Accumulate<true>(v[kCount], v[kCount + 1], weight);
    } else if constexpr (kWeighted) {
      v[kCount] = v[kCount] + weight;
    }
  }

  V v[kSlots];
};

// One pass of one accumulator along a row: whole blocks first, and then the rest.
template <class Accumulator>
class RowPass {
  using S = Slots<Accumulator>;
  using Lane = typename S::Lane;
  static constexpr int kUnroll = Accumulator::kUnroll;

 public:
  static constexpr int64_t kBlock = kUnroll * S::kN;

  // `started` has the accumulator's parameters.
  HWY_INLINE RowPass(const Accumulator& accumulator, const S& started) : accumulator_(accumulator) {
    TDREDUCE_UNROLL for (int u = 0; u < kUnroll; ++u) {
      TDREDUCE_UNROLL for (int s = 0; s < S::kSlots; ++s) parts_[u].v[s] = started.v[s];
      parts_[u].Reset(accumulator_);
    }
  }

  HWY_INLINE void AddBlock(const Tile& tile, int64_t row, int64_t i) {
    TDREDUCE_UNROLL for (int u = 0; u < kUnroll; ++u) {
      parts_[u].Add(accumulator_, S::Read(tile, row, i + u * S::kN, position_));
      position_ = position_ + Splat<Lane>(S::kN);
    }
  }

  // Adds the elements from `i` to `width`, and puts the row's totals in lane 0 of `totals`.
  HWY_INLINE void End(const Tile& tile, int64_t row, int64_t i, int64_t width, S& totals) {
    S& sum = parts_[0];
    if (i > 0) {
      TDREDUCE_UNROLL for (int u = 1; u < kUnroll; ++u) sum.Combine(accumulator_, parts_[u]);
    }
    const auto end = Splat<Lane>(static_cast<Lane>(width));
    // Set anew, so that the blocks of an accumulator without positions need not count them.
    position_ = LaneNumbers<Lane>() + Splat<Lane>(static_cast<Lane>(i));
    for (; i < width; i += S::kN) {
      const auto batch = S::Read(tile, row, i, position_);
      sum.Add(accumulator_, Batch<Lane, true>{batch.x, position_, batch.residual,
                                              hn::IfThenElseZero(position_ < end, batch.weight)});
      position_ = position_ + Splat<Lane>(S::kN);
    }
    sum.CombineLanes(accumulator_);
    TDREDUCE_UNROLL for (int s = 0; s < S::kSlots; ++s) totals.v[s] = sum.v[s];
  }

 private:
  const Accumulator accumulator_;
  S parts_[kUnroll];
  Vector<Lane> position_ = LaneNumbers<Lane>();
};

// With a step for each whole block of the tile's rows.
HWY_INLINE StreamPrefetcher PrefetcherForRows(const Tile& tile, int64_t block) {
  return {tile, tile.rows * std::max<int64_t>(tile.width / block, 1)};
}

// A whole RowPass over the row's first `width` elements, from and to `slots`.
template <class Accumulator>
HWY_INLINE void SweepRow(const Accumulator& accumulator, const Tile& tile, int64_t row,
                         int64_t width, StreamPrefetcher& prefetcher, Slots<Accumulator>& slots) {
  RowPass pass(accumulator, slots);
  int64_t i = 0;
  for (; i + RowPass<Accumulator>::kBlock <= width; i += RowPass<Accumulator>::kBlock) {
    prefetcher.Step();
    pass.AddBlock(tile, row, i);
  }
  pass.End(tile, row, i, width, slots);
}

// One accumulator's way down one vector of a tile's columns.
template <class Accumulator>
class ColumnPass {
  using S = Slots<Accumulator>;
  using Lane = typename S::Lane;

 public:
  // The lanes have had `rows` rows in this pass.
  HWY_INLINE ColumnPass(const Accumulator& accumulator, ColumnLanes& lanes, int pass, int64_t rows,
                        const Tile& tile, int64_t column)
      : accumulator_(accumulator),
        lanes_(lanes),
        column_(column),
        position_(Splat<Lane>(static_cast<Lane>(rows))) {
    TDREDUCE_UNROLL for (int s = 0; s < S::kSlots; ++s) {
      slots_.v[s] = hn::Load(Tag<Lane>(), S::In(lanes, s) + column);
    }
    if (rows > 0) return;
    if (pass == 0) accumulator_.Start(slots_.v, LoadAs<Lane>(S::At(tile, 0, column)));
    slots_.Reset(accumulator_);
  }

  HWY_INLINE void AddRow(const Tile& tile, int64_t row) {
    slots_.Add(accumulator_, S::Read(tile, row, column_, position_));
    position_ = position_ + Splat<Lane>(1);
  }

  HWY_INLINE void End() {
    TDREDUCE_UNROLL for (int s = 0; s < S::kSlots; ++s) {
      hn::Store(slots_.v[s], Tag<Lane>(), S::In(lanes_, s) + column_);
    }
  }

 private:
  const Accumulator& accumulator_;  // GCC would copy its vectors in halves, for each column.
  ColumnLanes& lanes_;
  const int64_t column_;
  S slots_;
  Vector<Lane> position_;
};

// Rows with gaps between them have nothing `ahead`, and the processor does not foresee their next
// tile. Fetching it along with each column saves a quarter of the time.
template <class Element>
HWY_INLINE void PrefetchBelow(const Tile& tile, int64_t column) {
  if (tile.stride == tile.width) return;
  const auto top = reinterpret_cast<intptr_t>(static_cast<const Element*>(tile.values) + column);
  for (int64_t row = tile.rows; row < 2 * tile.rows; ++row) {
    PrefetchIntoCache(top + row * tile.stride * int64_t{sizeof(Element)});
  }
}

// Takes some ColumnPasses down a tile together.
template <class... Passes>
HWY_INLINE void SweepColumns(const Tile& tile, Passes... passes) {
  for (int64_t row = 0; row < tile.rows; ++row) (passes.AddRow(tile, row), ...);
  (passes.End(), ...);
}

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
