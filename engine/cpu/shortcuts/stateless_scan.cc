#include <algorithm>
#include <bit>
#include <type_traits>

#include "engine/cpu/shortcuts/stateless_scan.h"
#include "engine/cpu/simd/lookahead.h"
#include "engine/support/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/shortcuts/stateless_scan.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Integers are summed as unsigned ones, which may wrap.
template <class T, class Lane, class Result>
class Sums {
 public:
  static void OfSlabs(const Tile& tile, const TileResults& target, int64_t inner) {
    const auto* values = static_cast<const T*>(tile.values);
    auto* results = static_cast<Result*>(target.data);
    const int64_t count = tile.rows * tile.width;
    Lookahead lookahead(tile, std::as_bytes(std::span(results, count)), CeilDiv(count, kN));
    if (inner <= kN) return WithinVectors(values, count, tile.width, inner, lookahead, results);
    const int64_t length = tile.width / inner;
    for (int64_t first = 0; first < count; first += tile.width) {
      // The last vector overlaps the one before it, and writes some results again.
      for (int64_t column = 0; column < inner; column += kN) {
        V total = hn::Zero(kTag);
        for (int64_t row = 0, i = first + std::min(column, inner - kN); row < length;
             ++row, i += inner) {
          lookahead.Step();
          total = total + LoadAs<Lane>(values + i);
          StoreAs(total, results + i);
        }
      }
    }
  }

  static void OfColumns(const Tile& tile, const TileResults& target, void* memory, double* errors) {
    const int64_t width = tile.width;
    auto* totals = static_cast<Lane*>(memory);
    for (int64_t row = 0; row < tile.rows; ++row) {
      const T* values = static_cast<const T*>(tile.values) + row * tile.stride;
      Result* results = static_cast<Result*>(target.data) + row * target.stride;
      // The processor does not foresee the next rows of a strip.
      constexpr int64_t kAhead = 4;
      Prefetcher input(std::as_bytes(std::span(values, width)), CeilDiv(width, kN),
                       kAhead * tile.stride * int64_t{sizeof(T)});
      Prefetcher output(std::as_bytes(std::span(results, width)), CeilDiv(width, kN),
                        kAhead * target.stride * int64_t{sizeof(Result)});
      int64_t i = 0;
      for (; i + kN <= width; i += kN) {
        input.Step<Prefetcher::kLine>();
        output.Step<Prefetcher::kLine>();
        V total = hn::LoadU(kTag, totals + i);
        if constexpr (kReal) {
          V error = hn::LoadU(kTag, errors + i);
          Accumulate<true>(total, error, LoadAs<Lane>(values + i));
          hn::StoreU(error, kTag, errors + i);
          StoreAs(ValueOf(total, error), results + i);
        } else {
          total = total + LoadAs<Lane>(values + i);
          StoreAs(total, results + i);
        }
        hn::StoreU(total, kTag, totals + i);
      }
      for (; i < width; ++i) {
        if constexpr (kReal) {
          const Compensated sum = Compensated{totals[i], errors[i]} + Compensated{values[i]};
          totals[i] = sum.high;
          errors[i] = sum.low;
          results[i] = static_cast<Result>(sum.value());
        } else {
          results[i] = totals[i] += values[i];
        }
      }
    }
  }

 private:
  using V = Vector<Lane>;
  static constexpr bool kReal = std::is_same_v<Lane, double>;
  static constexpr Tag<Lane> kTag{};
  static constexpr int64_t kN = kLanes<Lane>;

  // Gives lanes the value of an earlier element in their column, or 0 if their slab has none.
  class Reach {
   public:
    // Lane j looks `distance_of(j)` elements back, into the vector before if that is beyond j.
    template <class DistanceOf>
    HWY_INLINE void Aim(DistanceOf distance_of) {
      for (int64_t j = 0; j < kN; ++j) {
        distances_[j] = distance_of(j);
        sources_[j] = (j - distances_[j]) & (kN - 1);
      }
    }

    HWY_INLINE V From(V v, Vector<int64_t> places) const {
      const auto outside = places < LoadAs<int64_t>(distances_);
      const auto sources = hn::IndicesFromVec(kTag, LoadAs<int64_t>(sources_));
      return hn::IfThenZeroElse(hn::RebindMask(kTag, outside), hn::TableLookupLanes(v, sources));
    }

   private:
    int64_t distances_[kN];
    int64_t sources_[kN];
  };

  // A vector may hold several rows, and several slabs. It is summed up its lanes in log(kN) steps,
  // and then joins the last row of the vector before it.
  static HWY_INLINE void WithinVectors(const T* values, int64_t count, int64_t slab, int64_t inner,
                                       Lookahead lookahead, Result* results) {
    constexpr int kSteps = std::bit_width(uint64_t{kN}) - 1;
    Reach reaches[kSteps + 1];
    for (int step = 0; step < kSteps; ++step) {
      reaches[step].Aim([&](int64_t j) { return j >= inner << step ? inner << step : slab; });
    }
    reaches[kSteps].Aim([&](int64_t j) { return j - j % inner + inner; });
    int64_t first_places[kN];
    for (int64_t j = 0; j < kN; ++j) first_places[j] = j % slab;

    auto places = LoadAs<int64_t>(first_places);  // Within their slabs.
    const auto advance = Splat<int64_t>(kN % slab);
    const auto end = Splat<int64_t>(slab);
    V sums = hn::Zero(kTag);
    for (int64_t i = 0; i < count; i += kN) {
      lookahead.Step();
      V v = LoadAs<Lane>(values + i);
      HWY_UNROLL(4) for (int step = 0; step < kSteps; ++step) v = v + reaches[step].From(v, places);
      sums = v + reaches[kSteps].From(sums, places);
      places = places + advance;
      places = hn::IfThenElse(places < end, places, places - end);
      if (i + kN <= count) [[likely]] {
        StoreAs(sums, results + i);
      } else {
        Result last[kN];
        StoreAs(sums, last);
        std::copy_n(last, count - i, results + i);
      }
    }
  }
};

template <class Visitor>
void VisitSums(const TileResults& target, Visitor visit) {
  if (target.dtype == DType::kInt64) return visit(Sums<uint64_t, uint64_t, uint64_t>());
  if (target.dtype == DType::kFloat32) return visit(Sums<float, double, float>());
  visit(Sums<float, double, double>());
}

void SumSlabs(const Tile& tile, const TileResults& target, int64_t inner) {
  VisitSums(target, [&](auto sums) { sums.OfSlabs(tile, target, inner); });
}

void SumColumns(const Tile& tile, const TileResults& target, void* totals, double* errors) {
  VisitSums(target, [&](auto sums) { sums.OfColumns(tile, target, totals, errors); });
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(SumSlabs);
void ScanSlabs(const Tile& tile, const TileResults& target, int64_t inner) {
  HWY_DYNAMIC_DISPATCH(SumSlabs)(tile, target, inner);
}

HWY_EXPORT(SumColumns);
void ScanColumns(const Tile& tile, const TileResults& target, void* totals, double* errors) {
  HWY_DYNAMIC_DISPATCH(SumColumns)(tile, target, totals, errors);
}

}  // namespace tdreduce::cpu
#endif
