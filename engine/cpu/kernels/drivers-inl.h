// Makes a kernel of any accumulator.
#if defined(TDREDUCE_CPU_DRIVERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_DRIVERS_INL_H_
#undef TDREDUCE_CPU_DRIVERS_INL_H_
#else
#define TDREDUCE_CPU_DRIVERS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "engine/cpu/kernels/deliver-inl.h"
#include "engine/cpu/kernels/kernel.h"
#include "engine/cpu/kernels/passes-inl.h"
#include "engine/cpu/runtime/stream_prefetcher.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

template <class Accumulator>
class Driver {
 public:
  static constexpr Kernel kernel() { return {&Rows, &AddColumns, &EndColumns, kReadsStreams}; }

 private:
  using S = Slots<Accumulator>;
  using Lane = typename Accumulator::Lane;
  using State = typename Accumulator::State;
  static constexpr int64_t kN = S::kN;
  static constexpr int kSlots = S::kSlots;
  static constexpr int64_t kTotalsStride = kMaxTileRows + kMaxLanes;
  // Only simple accumulators read three rows at once, since their slots must fit in 16 registers.
  static constexpr bool kReadsStreams = !S::kWeighted && Accumulator::kMaxPasses == 1 &&
                                        !Accumulator::kSurveysFirst &&
                                        kSlots * Accumulator::kUnroll <= 4;

  // How much of a row must be read. Where NaN is common, its first vector mostly has one.
  static HWY_INLINE int64_t WidthToRead(const Tile& tile, int64_t row) {
    if constexpr (Accumulator::kStopsAtNaN && !S::kWeighted) {
      if (!hn::AllFalse(Tag<Lane>(), hn::IsNaN(LoadAs<Lane>(S::At(tile, row, 0))))) {
        return std::min(kN, tile.width);
      }
    }
    return tile.width;
  }

  // Sweeps a row from each third of the tile at once, and gives how many rows it has done: none
  // if NaN seems so common that stopping at it gains more.
  static HWY_INLINE int64_t SweepThirds(const Tile& tile, const Statistic& statistic,
                                        Lane* totals) {
    constexpr int64_t kBlock = RowPass<Accumulator>::kBlock;
    const Accumulator accumulator(statistic, 0);
    const int64_t third = tile.rows / 3;
    if (WidthToRead(tile, 0) < tile.width) return 0;
    for (int64_t row = 0; row < third; ++row) {
      const auto start = [&](int64_t own) HWY_ATTR {
        S slots{};
        accumulator.Start(slots.v, Splat<Lane>(*S::At(tile, own, 0)));
        return RowPass(accumulator, slots);
      };
      RowPass<Accumulator> passes[] = {start(row), start(row + third), start(row + 2 * third)};
      int64_t i = 0;
      for (; i + kBlock <= tile.width; i += kBlock) {
        TDREDUCE_UNROLL for (int k = 0; k < 3; ++k) passes[k].AddBlock(tile, row + k * third, i);
      }
      TDREDUCE_UNROLL for (int k = 0; k < 3; ++k) {
        S slots;
        passes[k].End(tile, row + k * third, i, tile.width, slots);
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) {
          totals[s * kTotalsStride + row + k * third] = hn::GetLane(slots.v[s]);
        }
      }
    }
    return 3 * third;
  }

  static HWY_FLATTEN void Rows(const Tile& given, const Statistic& statistic,
                               const Destination& destination) {
    Lane totals[kSlots * kTotalsStride];
    const Tile tile = given;  // Stores cannot alias a copy.
    StreamPrefetcher prefetcher = PrefetcherForRows(tile, RowPass<Accumulator>::kBlock);
    int64_t row = 0;
    if constexpr (kReadsStreams) {
      if (tile.rows * tile.width > kTileElements) row = SweepThirds(tile, statistic, totals);
    }
    for (; row < tile.rows; ++row) {
      const int64_t width = WidthToRead(tile, row);
      S slots;
      Lane lane[kSlots];
      TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) slots.v[s] = Splat<Lane>(0);
      Accumulator(statistic, 0).Start(slots.v, Splat<Lane>(*S::At(tile, row, 0)));
      if constexpr (Accumulator::kSurveysFirst) {
        // Prefetching is left to the slow pass, which has the time to wait for memory.
        StreamPrefetcher idle;
        SweepRow(Accumulator(statistic, 0), tile, row, width, idle, slots);
      }
      for (int pass = Accumulator::kSurveysFirst ? 1 : 0;; ++pass) {
        const Accumulator accumulator(statistic, pass);
        SweepRow(accumulator, tile, row, width, prefetcher, slots);
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) lane[s] = hn::GetLane(slots.v[s]);
        if constexpr (Accumulator::kMaxPasses > 1) {
          if (pass + 1 < Accumulator::kMaxPasses &&
              accumulator.Refine(lane, S::CountOf(lane, width))) {
            TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) slots.v[s] = Splat<Lane>(lane[s]);
            continue;
          }
        }
        break;
      }
      TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) totals[s * kTotalsStride + row] = lane[s];
    }
    HandOver(statistic, totals, kTotalsStride, tile.width, destination.ForRows(tile.rows));
  }

  // Slot s of lane j is totals[s * stride + j], and has seen `elements`.
  static HWY_NOINLINE HWY_FLATTEN void HandOver(const Statistic& statistic, const Lane* totals,
                                                int64_t stride, int64_t elements,
                                                const Destination& destination) {
    const Accumulator accumulator(statistic, 0);
    Deliver<typename Accumulator::Family, /*kHot=*/!S::kCompensatedCount>(
        statistic, destination, [=](int64_t j, Origin origin) HWY_ATTR {
          Lane lane[kSlots];
          TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) lane[s] = totals[s * stride + j];
          const double count = S::CountOf(lane, elements);
          return S::kWeighted && count == 0 ? State() : accumulator.Finish(lane, count, origin);
        });
  }

  static HWY_FLATTEN void AddColumns(const Tile& given, const Statistic& statistic,
                                     ColumnLanes& lanes) {
    const Tile tile = given;
    const int pass = lanes.pass;
    const int64_t rows_before = lanes.rows;
    const Accumulator accumulator(statistic, pass);
    // Two vectors of doubles make one of floats, and so a whole cache line at the widest.
    constexpr bool kPairs = kN < kLanes<typename S::Element>;
    constexpr int64_t kStep = kPairs ? 2 * kN : kN;
    StreamPrefetcher prefetcher(tile, CeilDiv(tile.width, kStep));
    for (int64_t column = 0; column < tile.width; column += kStep) {
      prefetcher.Step();
      PrefetchBelow<typename S::Element>(tile, column);
      const auto down = [&](int64_t shift) HWY_ATTR {
        return ColumnPass(accumulator, lanes, pass, rows_before, tile, column + shift);
      };
      if constexpr (kPairs) {
        SweepColumns(tile, down(0), down(kN));
      } else {
        SweepColumns(tile, down(0));
      }
    }
    lanes.rows += tile.rows;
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
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) lane[s] = S::In(lanes, s)[j];
        if (!accumulator.Refine(lane, S::CountOf(lane, rows))) continue;
        again = true;
        TDREDUCE_UNROLL for (int s = 0; s < kSlots; ++s) S::In(lanes, s)[j] = lane[s];
      }
      if (again) {
        ++lanes.pass;
        lanes.rows = 0;
        return false;
      }
    }
    HandOver(statistic, S::In(lanes, 0), ColumnLanes::kSlotBytes / sizeof(Lane), rows, destination);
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
