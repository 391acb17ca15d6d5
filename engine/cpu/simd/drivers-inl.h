// The two access patterns, along rows and down columns, for any accumulator.
#if defined(TDREDUCE_CPU_DRIVERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_DRIVERS_INL_H_
#undef TDREDUCE_CPU_DRIVERS_INL_H_
#else
#define TDREDUCE_CPU_DRIVERS_INL_H_
#endif

#include <hwy/highway.h>

#include "engine/cpu/kernel.h"
#include "engine/cpu/simd/deliver-inl.h"
#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

template <class Accumulator>
class Driver {
 public:
  static constexpr Kernel kernel() { return {&Rows, &AddColumns, &EndColumns}; }

 private:
  using Element = typename Accumulator::Element;
  using Lane = typename Accumulator::Lane;
  using State = typename Accumulator::State;
  using V = Vector<Lane>;

  static constexpr bool kWeighted = Accumulator::kWeighted;
  static constexpr int64_t kN = kLanes<Lane>;
  // With weights, one more slot holds their sum, and for doubles another its rounding error.
  static constexpr bool kCompensatedCount = kWeighted && std::is_same_v<Element, double>;
  static constexpr int kCount = Accumulator::kSlots;
  static constexpr int kSlots =
      Accumulator::kSlots + (kWeighted ? 1 : 0) + (kCompensatedCount ? 1 : 0);
  static_assert(kSlots <= ColumnLanes::kMaxSlots && kN <= kMaxLanes);

  // Reads a tile and prefetches the next. A local copy, so that stores cannot alias its fields.
  class Reader {
   public:
    HWY_INLINE explicit Reader(const Tile& tile)
        : tile_(tile), ahead_step_(tile.ahead_bytes * kN / (tile.rows * tile.width)) {}

    HWY_INLINE const Element* At(int64_t row, int64_t column) const {
      return static_cast<const Element*>(tile_.values) + row * tile_.stride + column;
    }

    HWY_INLINE Batch<Lane, kWeighted> Read(int64_t row, int64_t column, V position) {
      __builtin_prefetch(tile_.ahead, /*rw=*/0, /*locality=*/2);
      tile_.ahead += ahead_step_;
      const int64_t dense = row * tile_.width + column;
      Batch<Lane, kWeighted> batch{LoadAs<Lane>(At(row, column)), position, Splat<Lane>(0),
                                   Splat<Lane>(1)};
      if constexpr (kWeighted) {
        batch.weight = tile_.weights != nullptr
                           ? LoadAs<Lane>(static_cast<const Element*>(tile_.weights) + dense)
                           : hn::IfThenElseZero(batch.x == batch.x, batch.weight);
      }
      if constexpr (Accumulator::kReadsResiduals) {
        if (tile_.residuals != nullptr) batch.residual = LoadAs<Lane>(tile_.residuals + dense);
      }
      return batch;
    }

   private:
    Tile tile_;
    int64_t ahead_step_;
  };

  static HWY_INLINE void Reset(const Accumulator& accumulator, V* slots) {
    accumulator.Reset(slots);
    TDREDUCE_UNROLL for (int s = kCount; s < kSlots; ++s) slots[s] = Splat<Lane>(0);
  }

  static HWY_INLINE void AddWeight(V* slots, V weight) {
    if constexpr (kCompensatedCount) {
      Accumulate<true>(slots[kCount], slots[kCount + 1], weight);
    } else if constexpr (kWeighted) {
      slots[kCount] = slots[kCount] + weight;
    }
  }

  template <class AnyBatch>
  static HWY_INLINE void Add(const Accumulator& accumulator, V* slots, const AnyBatch& batch) {
    accumulator.Add(slots, batch);
    AddWeight(slots, batch.weight);
  }

  static HWY_INLINE void Combine(const Accumulator& accumulator, V* slots, const V* other) {
    accumulator.Combine(slots, other);
    if constexpr (kWeighted) AddWeight(slots, other[kCount]);
    if constexpr (kCompensatedCount) slots[kCount + 1] = slots[kCount + 1] + other[kCount + 1];
  }

  static HWY_INLINE double CountOf(const Lane* lane, int64_t elements) {
    if constexpr (kCompensatedCount) return lane[kCount] + lane[kCount + 1];
    if constexpr (kWeighted) return static_cast<double>(lane[kCount]);
    return static_cast<double>(elements);
  }

  // Leaves the combination of all lanes in lane 0.
  static HWY_INLINE void CombineLanes(const Accumulator& accumulator, V* slots) {
    if constexpr (kN > 1) {
      using Index = hwy::MakeSigned<Lane>;
      TDREDUCE_UNROLL for (int distance = kN / 2; distance > 0; distance /= 2) {
        const auto partner = hn::IndicesFromVec(
            Tag<Lane>(), hn::Xor(hn::Iota(Tag<Index>(), 0), Splat<Index>(distance)));
        V other[kSlots];
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) {
          other[s] = hn::TableLookupLanes(slots[s], partner);
        }
        Combine(accumulator, slots, other);
      }
    }
  }

  // One pass over one row. `slots` come in reset, and go out combined.
  static HWY_INLINE void SweepRow(const Accumulator& accumulator, Reader& reader, int64_t row,
                                  int64_t width, V* slots) {
    constexpr int kUnroll = Accumulator::kUnroll;
    const V step = Splat<Lane>(kN);
    V position = hn::Iota(Tag<Lane>(), 0);
    int64_t i = 0;
    if (kUnroll > 1 && width >= kUnroll * kN) {
      V parts[kUnroll][kSlots];
      TDREDUCE_UNROLL for (int u = 0; u < kUnroll; ++u) {
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) parts[u][s] = slots[s];
      }
      for (; i + kUnroll * kN <= width; i += kUnroll * kN) {
        TDREDUCE_UNROLL for (int u = 0; u < kUnroll; ++u) {
          Add(accumulator, parts[u], reader.Read(row, i + u * kN, position));
          position = position + step;
        }
      }
      TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) slots[s] = parts[0][s];
      TDREDUCE_UNROLL for (int u = 1; u < kUnroll; ++u) Combine(accumulator, slots, parts[u]);
    }
    // The rest, with weight 0 for lanes past the end.
    const V end = Splat<Lane>(static_cast<Lane>(width));
    for (; i < width; i += kN) {
      const auto batch = reader.Read(row, i, position);
      Add(accumulator, slots,
          Batch<Lane, true>{batch.x, position, batch.residual,
                            hn::IfThenElseZero(position < end, batch.weight)});
      position = position + step;
    }
    CombineLanes(accumulator, slots);
  }

  static HWY_FLATTEN void Rows(const Tile& tile, const Statistic& statistic,
                               const Destination& destination) {
    constexpr int64_t kStride = kTileElements / kMinRowLength + kMaxLanes;
    Lane totals[kSlots * kStride];
    Reader reader(tile);
    const int64_t width = tile.width;
    for (int64_t row = 0, rows = tile.rows; row < rows; ++row) {
      V slots[kSlots];
      Lane lane[kSlots];
      Accumulator(statistic, 0).Start(slots, Splat<Lane>(*reader.At(row, 0)));
      if constexpr (Accumulator::kSurveysFirst) {
        // Prefetching is left to the slow pass, which has the time to wait for memory.
        Tile quiet = tile;
        quiet.ahead_bytes = 0;
        Reader surveyor(quiet);
        const Accumulator accumulator(statistic, 0);
        Reset(accumulator, slots);
        SweepRow(accumulator, surveyor, row, width, slots);
      }
      for (int pass = Accumulator::kSurveysFirst ? 1 : 0;; ++pass) {
        const Accumulator accumulator(statistic, pass);
        Reset(accumulator, slots);
        SweepRow(accumulator, reader, row, width, slots);
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) lane[s] = hn::GetLane(slots[s]);
        if constexpr (Accumulator::kMaxPasses > 1) {
          if (pass + 1 < Accumulator::kMaxPasses &&
              accumulator.Refine(lane, CountOf(lane, width))) {
            TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) slots[s] = Splat<Lane>(lane[s]);
            continue;
          }
        }
        break;
      }
      TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) totals[s * kStride + row] = lane[s];
    }
    Destination each_row = destination;
    each_row.cells = tile.rows;
    HandOver(statistic, totals, kStride, width, each_row);
  }

  // Slot s of lane j is totals[s * stride + j], and has seen `elements`.
  static HWY_NOINLINE HWY_FLATTEN void HandOver(const Statistic& statistic, const Lane* totals,
                                                int64_t stride, int64_t elements,
                                                const Destination& destination) {
    const Accumulator accumulator(statistic, 0);
    Deliver<typename Accumulator::Family, /*kHot=*/!kCompensatedCount>(
        statistic, destination, [=](int64_t j, Origin origin) HWY_ATTR {
          Lane lane[kSlots];
          TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) lane[s] = totals[s * stride + j];
          const double count = CountOf(lane, elements);
          return kWeighted && count == 0 ? State() : accumulator.Finish(lane, count, origin);
        });
  }

  static HWY_INLINE Lane* Slot(ColumnLanes& lanes, int slot) {
    return reinterpret_cast<Lane*>(lanes.slots[slot]);
  }

  static HWY_FLATTEN void AddColumns(const Tile& tile, const Statistic& statistic,
                                     ColumnLanes& lanes) {
    Reader reader(tile);
    const Accumulator accumulator(statistic, lanes.pass);
    const bool begins_pass = lanes.rows == 0;
    const bool begins_segment = begins_pass && lanes.pass == 0;
    const V first_position = Splat<Lane>(static_cast<Lane>(lanes.rows));
    const int64_t rows = tile.rows;
    for (int64_t column = 0, width = tile.width; column < width; column += kN) {
      V slots[kSlots];
      TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) {
        slots[s] = hn::Load(Tag<Lane>(), Slot(lanes, s) + column);
      }
      if (begins_segment) accumulator.Start(slots, LoadAs<Lane>(reader.At(0, column)));
      if (begins_pass) Reset(accumulator, slots);
      V position = first_position;
      for (int64_t row = 0; row < rows; ++row) {
        Add(accumulator, slots, reader.Read(row, column, position));
        position = position + Splat<Lane>(1);
      }
      TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) {
        hn::Store(slots[s], Tag<Lane>(), Slot(lanes, s) + column);
      }
    }
    lanes.rows += rows;
  }

  static HWY_FLATTEN bool EndColumns(const Statistic& statistic, ColumnLanes& lanes,
                                     const Destination& destination) {
    const Accumulator accumulator(statistic, lanes.pass);
    const int64_t rows = lanes.rows;
    if constexpr (Accumulator::kMaxPasses > 1) {
      Lane lane[kSlots];
      const int64_t width = destination.cells * destination.fold;
      bool again = false;
      for (int64_t j = 0; j < width && lanes.pass + 1 < Accumulator::kMaxPasses; ++j) {
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) lane[s] = Slot(lanes, s)[j];
        if (!accumulator.Refine(lane, CountOf(lane, rows))) continue;
        again = true;
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) Slot(lanes, s)[j] = lane[s];
      }
      if (again) {
        ++lanes.pass;
        lanes.rows = 0;
        return false;
      }
    }
    HandOver(statistic, Slot(lanes, 0), ColumnLanes::kSlotBytes / sizeof(Lane), rows, destination);
    return true;
  }
};

// The kernel of Accumulator<T, weighted>.
template <template <class, bool> class Accumulator, class T>
Kernel KernelOf(TileFormat format) {
  return format.weighted ? Driver<Accumulator<T, true>>::kernel()
                         : Driver<Accumulator<T, false>>::kernel();
}

// The same for the format's floating-point type.
template <template <class, bool> class Accumulator>
Kernel RealKernelOf(TileFormat format) {
  return format.type == TileType::kFloat ? KernelOf<Accumulator, float>(format)
                                         : KernelOf<Accumulator, double>(format);
}

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
